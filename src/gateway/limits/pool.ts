import { hash } from 'node:crypto'
import { type Claim, type Grant, isRate, lesser, MAX_AHEAD, MINUTE_MS, type QuotaKind } from '../../ledger/leases.ts'

/** A tenant, or one of its keys. */
export interface Subject {
  readonly tenant: string
  readonly keyId?: string | undefined
}

/** What one call has reserved of a pool. */
export interface Hold {
  readonly pool: Pool
  readonly generation: number
  amount: bigint
}

/** What is not in use goes back after this long, or after a minute while there is plenty for the other nodes. */
const IDLE_MS = 1000
const PLENTY_IDLE_MS = 60_000
const RECHECK_MS = 50
const MINUTE = Number(MINUTE_MS)

/** This node's part of one limit. Calls reserve from `spare`, which the ledger refills. */
export class Pool {
  readonly kind: QuotaKind
  readonly subject: Subject
  limit = 0n
  /** A budget's period. */
  from = 0
  to = Infinity
  spare = 0n
  held = 0n
  /** As of the last answer: what no node had, and what the receipts left of a budget. */
  free = 0n
  unspent = 0n
  answeredAt = 0
  usedAt = 0
  /** Whether the last answer was this node's own, for want of the ledger's. */
  alone = false
  readonly #quota: string
  /** Rises when the terms change. What was granted under earlier ones is not used again. */
  #generation = 0
  #ahead = 0n
  #plenty = false
  #wanted = 0n
  #least = 0n
  /** Whether the ledger may count more for this node than its open calls hold. */
  #leased = false
  #change: { readonly happened: Promise<void>; announce(): void } | undefined

  constructor(kind: QuotaKind, subject: Subject) {
    this.kind = kind
    this.subject = subject
    this.#quota = `${kind} ${hash('sha256', JSON.stringify([subject.tenant, subject.keyId]), 'base64url')}`
  }

  setTerms(limit: bigint, from = 0, to = Infinity): void {
    if (limit === this.limit && from === this.from && to === this.to) return
    this.limit = limit
    this.from = from
    this.to = to
    this.reset()
  }

  reset(): void {
    this.#generation++
    if (!isRate(this.kind)) this.spare = 0n
    this.unspent = this.limit
    this.answeredAt = 0
  }

  /** All that is left to any node, as far as this one knows. */
  available(now: number): bigint {
    return isRate(this.kind) ? BigInt(this.rateLeft(now)) : this.spare + this.free
  }

  /** `available` for a rate, which every reply's headers show. Its counts are small enough for plain numbers. */
  rateLeft(now: number): number {
    const limit = Number(this.limit)
    const refill = Math.floor((Math.max(0, now - this.answeredAt) * limit) / MINUTE)
    return Math.min(limit, Number(this.spare) + Math.min(limit, Number(this.free) + refill))
  }

  /** How long until a rate has refilled to `amount`. */
  msUntil(amount: bigint, now: number): number {
    return Math.max(0, Math.ceil(((Number(amount) - this.rateLeft(now)) * MINUTE) / Number(this.limit)))
  }

  take(amount: bigint, now: number): Hold {
    this.spare -= amount
    this.held += amount
    this.usedAt = now
    return { pool: this, amount, generation: this.#generation }
  }

  /** Ends `amount` of a hold, of which `used` is gone for good. */
  release(hold: Hold, amount: bigint, used: bigint): void {
    hold.amount -= amount
    this.held -= amount
    this.#leased = true
    if (hold.generation === this.#generation || isRate(this.kind)) this.spare += amount - used
    this.#change?.announce()
  }

  /** Resolves when a call here has ended, or soon, since one may have ended elsewhere. */
  changed(): Promise<void> {
    if (!this.#change) {
      let announce = (): void => {}
      const happened = new Promise<void>((resolve) => {
        const timer = setTimeout(() => announce(), RECHECK_MS)
        announce = () => {
          clearTimeout(timer)
          this.#change = undefined
          resolve()
        }
      })
      this.#change = { happened, announce }
    }
    return this.#change.happened
  }

  /** Whether it keeps more than its share from the other nodes, or from a rate's count. */
  isHoarding(nodes: number): boolean {
    if (isRate(this.kind)) return this.spare < 0n || (!this.#plenty && this.spare > 2n * this.#ahead)
    return nodes > 1 && !this.#plenty && this.spare > 2n * this.#ahead
  }

  isIdle(now: number): boolean {
    return this.#leased && now - this.usedAt > (this.#plenty ? PLENTY_IDLE_MS : IDLE_MS)
  }

  get leased(): boolean {
    return this.#leased
  }

  isForgettable(now: number): boolean {
    return !this.#leased && this.held === 0n && now - this.usedAt > PLENTY_IDLE_MS
  }

  want(amount: bigint, now: number): void {
    this.#least = this.#wanted === 0n ? amount : lesser(this.#least, amount)
    this.#wanted += amount
    this.usedAt = now
  }

  /** Gives up the spare, and asks for what waiting calls want. Call `accept` with the answer, or `fail`. */
  claim(): { claim: Claim; accept(grant: Grant): void; fail(): void } {
    const { kind, limit, held, spare: returned, subject, from } = this
    const [generation, wanted, least] = [this.#generation, this.#wanted, this.#least]
    this.spare = this.#wanted = 0n
    const accept = ({ granted, ahead, free, unspent }: Grant): void => {
      this.#leased = granted > 0n || this.spare !== 0n || this.held !== held || generation !== this.#generation
      if (generation !== this.#generation) return
      this.alone = false
      this.spare += granted
      this.#ahead = ahead
      if (wanted > 0n) this.#plenty = ahead === MAX_AHEAD * wanted
      if (wanted === 0n && !isRate(kind)) return
      this.free = free
      this.unspent = unspent ?? limit
      this.answeredAt = Date.now()
    }
    // The ledger may have ended a lease before its answer was lost, so only a rate's spare comes back.
    const fail = (): void => {
      if (isRate(kind)) this.spare += returned
    }
    const spentBy = { ...subject, from }
    return { claim: { quota: this.#quota, kind, limit, spentBy, held, returned, wanted, least }, accept, fail }
  }

  /** While the ledger is out of reach, each node keeps to an equal share of a rate or of the calls at once. */
  grantAlone(nodes: number, now: number): void {
    const count = BigInt(nodes)
    const share = (this.limit + count - 1n) / count
    const gained = (this.available(now) - this.spare) / count
    this.#leased = true
    this.#wanted = 0n
    this.alone = true
    if (isRate(this.kind) && gained <= 0n) return
    this.spare = isRate(this.kind) ? lesser(this.limit, this.spare + gained) : share - this.held
    this.free = 0n
    this.answeredAt = now
  }
}

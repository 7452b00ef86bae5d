import { hash } from 'node:crypto'
import type { Limits } from '../ledger/types.ts'
import { type Claim, type Grant, lesser, MAX_AHEAD } from './claims.ts'

/** A tenant, or one of its keys. */
export interface Subject {
  readonly tenant: string
  readonly keyId?: string | undefined
}

/** What one call has taken of a lease. */
export interface Hold {
  readonly lease: Lease
  readonly generation: number
  amount: bigint
}

/** What is not in use goes back after this long, or after a minute while there is plenty for the other nodes. */
const IDLE_MS = 1000
const PLENTY_IDLE_MS = 60_000
/** While calls wait, the ledger is asked this often whether another node has given some back. */
const RECHECK_MS = 50

/** This node's part of a limit that all nodes share. Calls take from it with no query, and the ledger refills it. */
export abstract class Lease {
  readonly subject: Subject
  limit = 0n
  /** What this node may use without asking, and what its open calls hold. */
  available = 0n
  held = 0n
  /** What no node had, as of the ledger's last answer. */
  free = 0n
  answeredAt = -Infinity
  /** The calls that are under this limit. */
  users = 0
  /** Rises when the limit changes. What was granted before is not used again. */
  protected generation = 0
  readonly #quota: string
  #limits: Limits | undefined
  #usedAt = 0
  #lastGrant = { ahead: 0n, plenty: false }
  #demand = { wanted: 0n, least: 0n }

  constructor(name: string, subject: Subject) {
    this.subject = subject
    this.#quota = `${name} ${hash('sha256', JSON.stringify([subject.tenant, subject.keyId]), 'base64url')}`
  }

  /** How long a call waits for others to give some back, before it is refused. */
  abstract patienceMs(nodes: number): number
  /** What a node may use by itself while the ledger is out of reach. It throws if that cannot be known. */
  abstract grantAlone(nodes: number, now: number): void
  /** The limit in words, for a refusal. */
  abstract describe(): string
  protected abstract limitIn(limits: Limits): bigint
  protected abstract terms(): Claim['terms']

  get owner(): string {
    return this.subject.keyId === undefined ? 'this tenant' : 'this key'
  }

  /** A change holds at once. Calls may also have passed while the limit was lifted, so any new `limits` starts afresh. */
  follow(limits: Limits): void {
    if (limits === this.#limits) return
    this.#limits = limits
    this.limit = this.limitIn(limits)
    this.reset()
  }

  reset(): void {
    this.generation++
    this.available = lesser(this.available, 0n)
    this.answeredAt = -Infinity
  }

  /** Whether it is known that asking the ledger for `amount` would be in vain. */
  isExhausted(amount: bigint, now: number): boolean {
    return now - this.answeredAt < RECHECK_MS && this.available + this.free < amount
  }

  take(amount: bigint, now: number): Hold {
    this.available -= amount
    this.held += amount
    this.#usedAt = now
    return { lease: this, amount, generation: this.generation }
  }

  /** Ends `amount` of a hold, of which `used` is gone for good. */
  release(hold: Hold, amount: bigint, used: bigint): void {
    hold.amount -= amount
    this.held -= amount
    this.available += hold.generation === this.generation ? amount - used : lesser(amount - used, 0n)
  }

  /** Whether it keeps more than its share from the other nodes. */
  hasSurplus(nodes: number): boolean {
    return nodes > 1 && !this.#lastGrant.plenty && this.available > 2n * this.#lastGrant.ahead
  }

  isIdle(now: number): boolean {
    return now - this.#usedAt > (this.#lastGrant.plenty ? PLENTY_IDLE_MS : IDLE_MS)
  }

  want(amount: bigint, now: number): void {
    const { wanted, least } = this.#demand
    this.#demand = { wanted: wanted + amount, least: wanted === 0n ? amount : lesser(least, amount) }
    this.#usedAt = now
  }

  /** Gives up what is available, and asks for what waiting calls want. Its answer is no grant if the ledger failed. */
  claim(): { claim: Claim; answer(grant: Grant | undefined, now: number): void } {
    const { limit, held, available: returned, generation } = this
    const claim = { quota: this.#quota, terms: this.terms(), limit, held, returned, ...this.#demand }
    this.#demand = { wanted: 0n, least: 0n }
    this.free += returned
    this.available = 0n
    const answer = (grant: Grant | undefined, now: number): void => {
      if (generation !== this.generation) return
      if (grant) this.accept(grant, claim, now)
      else this.unanswered(claim)
    }
    return { claim, answer }
  }

  protected accept({ granted, ahead, free }: Grant, { wanted }: Claim, now: number): void {
    this.available += granted
    this.free = free
    this.answeredAt = now
    if (wanted > 0n) this.#lastGrant = { ahead, plenty: ahead === MAX_AHEAD * wanted }
  }

  /** The ledger may have ended the lease before its answer was lost, so what was given up stays given up. */
  protected unanswered(_claim: Claim): void {}
}

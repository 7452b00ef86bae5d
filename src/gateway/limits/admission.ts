import { CachemeterError } from '../../errors.ts'
import { isRate, lesser } from '../../ledger/leases.ts'
import type { MeteredCall } from '../../meter/call.ts'
import { matchesPattern } from '../../meter/model-patterns.ts'
import type { AbortFlag } from '../../upstream/abort-flag.ts'
import { clientLeft } from '../../upstream/transport.ts'
import type { Identity } from '../auth.ts'
import type { Upstream } from '../catalog.ts'
import type { GatewayLog } from '../options.ts'
import type { Pool } from './pool.ts'
import { budgetUnknown, type Pools } from './pools.ts'
import { outOfCredit, overLimit } from './refusals.ts'
import { Reservation } from './reservation.ts'
import { WorstCase } from './worst-case.ts'

/** How long a call waits for other calls to give back the part of a budget that they did not use. */
const BUDGET_WAIT_MS = 5000
/** A call that has just ended on another node may not have been struck off yet. */
const CONCURRENCY_WAIT_MS = 200
/** For this long after the ledger's answer, a call over a rate is refused without asking again. */
const ANSWER_FRESH_MS = 1000
/** One slow write counts as an outage until the next probe, which is soon. */
const OUTAGE_WAIT_MS = 2000
const RETRY_MS = 1000

export function mayUse({ limits, tenantLimits }: Pick<Identity, 'limits' | 'tenantLimits'>, model: string): boolean {
  return allows(limits, model) && allows(tenantLimits, model)
}

function allows(limits: Identity['limits'], model: string): boolean {
  return limits?.models?.some((name) => matchesPattern(name, model)) ?? true
}

/** In the words for a model that does not exist, so that a caller learns nothing of the others. */
export function checkModel(caller: Pick<Identity, 'limits' | 'tenantLimits'>, model: string): void {
  if (mayUse(caller, model)) return
  throw new CachemeterError('model_not_found', `model ${JSON.stringify(model)} is not configured`, { param: 'model' })
}

export interface Admitted {
  readonly reservation: Reservation
  /** The engine's request, with its output held to what is reserved. */
  readonly chunks: Buffer[]
}

/** Lets a call in once its worst case is reserved under every limit, or refuses it and takes nothing. */
export class Admission {
  readonly #pools: Pools
  readonly #log: GatewayLog

  constructor(pools: Pools, log: GatewayLog) {
    this.#pools = pools
    this.#log = log
  }

  async admit(call: MeteredCall, caller: Identity, engine: Upstream, signal: AbortFlag): Promise<Admitted> {
    const { node } = this.#pools
    const pools = this.#poolsOf(caller, call.context.at)
    const budgets = pools.filter(({ kind }) => kind === 'spend')
    const worst = new WorstCase(call, engine)
    const started = Date.now()
    let answered: readonly Pool[] = []
    for (let now = started; ; now = Date.now()) {
      if (signal.aborted) throw clientLeft()
      if (budgets[0] && node.outage) {
        if (now - started > OUTAGE_WAIT_MS) throw budgetUnknown()
        await budgets[0].changed()
        continue
      }
      const unspent = budgets.length > 0 ? budgets.map((pool) => pool.unspent).reduce(lesser) : undefined
      const cost = unspent === undefined ? 0n : worst.cost(unspent)
      if (cost === undefined) {
        if (await worst.tighten(unspent as bigint)) continue
        throw await this.#outOfCredit(budgets, unspent as bigint)
      }
      const need = (pool: Pool): bigint =>
        pool.kind === 'spend' ? cost : pool.kind === 'tokens' ? BigInt(worst.tokens(Number(pool.limit))) : 1n
      const short = pools.filter((pool) => pool.spare < need(pool) || (pool.kind === 'spend' && !node.inTouch))
      if (short.length === 0) {
        const chunks = worst.chunks()
        const reservation = new Reservation(
          this.#pools,
          pools.map((pool) => pool.take(need(pool), now)),
          this.#log,
        )
        if (reservation.budgeted) call.ceiling = reservation
        return { reservation, chunks }
      }

      const exhausted = short.filter((pool) => isExhausted(pool, need(pool), answered.includes(pool), now))
      for (const pool of exhausted) this.#refuseUnlessWorthWaiting(pool, need(pool), now - started, pools)
      answered = exhausted[0] ? [] : short
      if (exhausted[0]) await exhausted[0].changed()
      else {
        for (const pool of short) pool.want(need(pool), now)
        await this.#pools.refill(short)
      }
    }
  }

  #poolsOf({ tenant, keyId, limits, tenantLimits }: Identity, at: number): readonly Pool[] {
    const ofTenant = tenantLimits ? this.#pools.of(tenant, undefined, tenantLimits, at) : []
    return limits ? [...ofTenant, ...this.#pools.of(tenant, keyId, limits, at)] : ofTenant
  }

  /** The message states what is left, which may not have been read yet. */
  async #outOfCredit(budgets: readonly Pool[], unspent: bigint): Promise<Error> {
    const pool = budgets.find((budget) => budget.unspent === unspent) ?? (budgets[0] as Pool)
    if (pool.answeredAt === 0) {
      pool.want(1n, Date.now())
      await this.#pools.refill([pool]).catch(() => {})
    }
    return outOfCredit(pool)
  }

  #refuseUnlessWorthWaiting(pool: Pool, need: bigint, waitedMs: number, pools: readonly Pool[]): void {
    if (isRate(pool.kind)) throw overLimit(pool, need > pool.limit ? undefined : pool.msUntil(need, Date.now()), pools)
    const elsewhere = pool.held < pool.limit && this.#pools.node.living > 1
    const patience = pool.kind === 'spend' ? BUDGET_WAIT_MS : elsewhere ? CONCURRENCY_WAIT_MS : 0
    if (waitedMs >= patience) throw overLimit(pool, RETRY_MS, pools)
  }
}

/** Whether asking the ledger now would be in vain. */
function isExhausted(pool: Pool, need: bigint, justAnswered: boolean, now: number): boolean {
  if (need > pool.limit || (pool.kind === 'concurrency' && pool.held >= pool.limit)) return true
  if (justAnswered && pool.alone) return true
  const known = justAnswered || (isRate(pool.kind) && now - pool.answeredAt < ANSWER_FRESH_MS)
  return known && pool.available(now) < need
}

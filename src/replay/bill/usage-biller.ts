import Big from 'big.js'
import { providerCounts } from '../../billing/counts.ts'
import { type Amount, AmountSum } from '../../billing/money.ts'
import type { PricedCall, Tariff } from '../../billing/tariff.ts'
import { priceCall } from '../../meter/price.ts'
import { checkTenant } from '../../meter/request.ts'
import type { ReportedCounts, TokenCounts } from '../../prompt/counts.ts'
import { invalidUsage } from '../../protocols/usage/fields.ts'
import type { BillableModel } from '../../providers/listed-models.ts'
import type { Origin } from '../import/origins.ts'
import type { LoggedUsage } from '../import/read.ts'
import type { StatedCosts } from '../import/stated-costs.ts'
import { entryOf } from '../tally.ts'
import type { Charge } from './groups.ts'
import { COST_DECIMALS, type SessionPrice, StatedPrices } from './stated-price.ts'
import type { BilledUsage } from './types.ts'

/** A charge, with what the report must say of it. */
export interface NotedCharge extends Charge {
  readonly notes: readonly string[] | undefined
  /** Whether its cost is the log's own. */
  readonly isLogged: boolean
}

export interface MissCosts {
  addUsage(call: BilledUsage): Amount | null
}

/** One origin's model, and its open sums by conversation. */
interface Account {
  readonly origin: Origin
  readonly model: BillableModel
  /** Reused for each call. */
  readonly question: PricedCall
  readonly stated: StatedPrices | undefined
  readonly sums: Map<number | undefined, Sum>
}

/** Calls of one day, conversation and tariff. Prices are linear, so pricing their sum is exact. */
interface Sum {
  readonly tariff: Tariff
  readonly stated: SessionPrice | undefined
  readonly session: string | undefined
  /** The first call's input, which decides the rates as the sum's must not. */
  readonly size: number
  readonly tokens: Omit<TokenCounts, 'reasoning'>
  requests: number
  readonly first: number
  last: number
  missCost: AmountSum | undefined
}

const MAX_OPEN_SUMS = 4096
const NO_REQUEST = Object.freeze({})

/** Bills the calls whose prompts a log does not hold. It adds them up before pricing, which takes most of the time. */
export class UsageBiller {
  readonly #modelNamed: (name: string) => BillableModel
  readonly #statedCosts: StatedCosts
  readonly #onCharge: (charge: NotedCharge) => void
  readonly #accounts = new Map<Origin, Account>()
  readonly #statedPrices = new Map<string, StatedPrices>()
  readonly #summingModels = new WeakMap<BillableModel, BillableModel>()
  /** That of the calls whose sum is being priced. */
  #size = 0
  #openSums = 0
  #day: string | null = null

  constructor(
    modelNamed: (name: string) => BillableModel,
    statedCosts: StatedCosts,
    onCharge: (charge: NotedCharge) => void,
  ) {
    this.#modelNamed = modelNamed
    this.#statedCosts = statedCosts
    this.#onCharge = onCharge
  }

  /** A call that is not `inRange` is only shown to `misses`. */
  add(call: LoggedUsage, at: number, day: string | null, inRange: boolean, misses?: MissCosts): BilledUsage['tokens'] {
    if (day !== this.#day || this.#openSums + this.#accounts.size >= MAX_OPEN_SUMS) this.flush()
    this.#day = day
    const { origin, reported, conversation, session } = call
    const { input } = reported
    if (input === null) throw invalidUsage('usage', 'must count the input, since there is no prompt to count')
    const account = this.#accounts.get(origin) ?? this.#open(origin)
    const { model, question } = account
    question.at = at
    question.input = input
    const tariff = model.tariffFor?.(question) ?? model.tariff
    const stated = tariff.rates ? undefined : account.stated?.of(session)
    const counts = providerCounts(model.policy, reported)
    const isAlone = !call.isPlain || (!tariff.rates && call.loggedCost !== undefined)
    const priced = isAlone ? priceCall(model, { at, request: () => NO_REQUEST, input, counts, reported }) : undefined
    const { cacheRead, cacheWrite, cacheWriteByTtl } = counts
    const tokens = priced?.tokens ?? { input, cacheRead, cacheWrite, cacheWriteByTtl, output: reported.output ?? 0 }
    const rates = (priced ?? tariff).rates ?? stated?.tariff.rates ?? null
    const { file, line, replyTime } = call
    const timed = call.time !== undefined
    const missCost =
      misses?.addUsage({ file, line, at, timed, replyTime, model, conversation, tokens, rates, inRange }) ?? null
    if (!inRange) return tokens

    if (priced) {
      const cost = priced.cost ?? stated?.charge(priced.tokens) ?? loggedCostOf(call.loggedCost)
      const one = { session, requests: 1, first: at, last: at, tokens }
      this.#charge(account, one, cost, missCost, priced)
      return tokens
    }
    let sum = account.sums.get(conversation)
    if (sum?.tariff !== tariff) {
      if (sum) this.#close(account, sum)
      else this.#openSums++
      const none = { input: 0, cacheRead: 0, cacheWrite: 0, cacheWriteByTtl: {}, output: 0 }
      sum = {
        tariff,
        stated,
        session,
        size: input,
        tokens: none,
        requests: 0,
        first: at,
        last: at,
        missCost: undefined,
      }
      account.sums.set(conversation, sum)
    }
    addTo(sum, tokens, at, missCost)
    return tokens
  }

  /** Prices all that is open. */
  flush(): void {
    for (const account of this.#accounts.values()) for (const sum of account.sums.values()) this.#close(account, sum)
    this.#accounts.clear()
    this.#openSums = 0
  }

  #open(origin: Origin): Account {
    checkTenant(origin.tenant)
    const model = this.#modelNamed(origin.model)
    const served = model.cachedFrom === 'upstream' ? origin.served : undefined
    const sessions = this.#statedCosts.bySession(origin.model)
    const stated = sessions && entryOf(this.#statedPrices, origin.model, () => new StatedPrices(sessions, model.policy))
    const account = {
      origin,
      model,
      question: { at: 0, input: 0, request: NO_REQUEST, served },
      stated,
      sums: new Map(),
    }
    this.#accounts.set(origin, account)
    return account
  }

  #close(account: Account, sum: Sum): void {
    const { origin, model } = account
    const { tokens, size, first: at } = sum
    this.#size = size
    const { input, cacheRead, cacheWrite, cacheWriteByTtl, output } = tokens
    const reported: ReportedCounts = {
      input,
      cacheRead,
      cacheWrite,
      cacheWriteByTtl,
      output,
      reasoning: null,
      served: origin.served,
    }
    const priced = priceCall(this.#termsForSums(model), {
      at,
      request: () => NO_REQUEST,
      input,
      counts: tokens,
      reported,
    })
    const cost = priced.cost ?? sum.stated?.charge(priced.tokens) ?? null
    this.#charge(account, sum, cost, sum.missCost?.total ?? null, priced)
  }

  /** A sum has the rates of its calls, whatever its own size. */
  #termsForSums(model: BillableModel): BillableModel {
    const { tariffFor } = model
    if (!tariffFor) return model
    return entryOf(this.#summingModels, model, () => ({
      ...model,
      tariffFor: ({ at, served, note }) => tariffFor({ at, input: this.#size, request: NO_REQUEST, served, note }),
    }))
  }

  #charge(
    { origin: { tenant, project }, model }: Account,
    { session, requests, first, last, tokens }: Pick<Sum, 'session' | 'requests' | 'first' | 'last' | 'tokens'>,
    cost: Charge['cost'],
    missCost: Amount | null,
    { notes, cost: listed }: ReturnType<typeof priceCall>,
  ): void {
    const [day, isLogged] = [this.#day, cost !== listed]
    this.#onCharge({
      day,
      model: model.name,
      tenant,
      project,
      session,
      requests,
      first,
      last,
      tokens,
      cost,
      missCost,
      notes,
      isLogged,
    })
  }
}

function addTo(sum: Sum, tokens: BilledUsage['tokens'], at: number, missCost: Amount | null): void {
  const total = sum.tokens
  sum.requests++
  sum.last = at
  total.input += tokens.input
  total.cacheRead += tokens.cacheRead
  total.output += tokens.output
  if (tokens.cacheWrite > 0) {
    total.cacheWrite += tokens.cacheWrite
    const [all, own] = [total.cacheWriteByTtl, tokens.cacheWriteByTtl]
    for (const ttl in own) all[ttl] = (all[ttl] ?? 0) + (own[ttl] as number)
  }
  if (missCost === null) return
  sum.missCost ??= new AmountSum()
  sum.missCost.add(missCost)
}

/** A logger does not say what the cache saved. */
export function loggedCostOf(dollars: number | undefined): Charge['cost'] {
  if (dollars === undefined) return null
  const total = new Big(dollars).round(COST_DECIMALS).toFixed()
  return { total, withoutCache: total }
}

import Big from 'big.js'
import { type Amount, subtractAmounts } from '../billing/money.ts'
import type { Rates } from '../billing/rates.ts'
import type { Cost, Tariff } from '../billing/tariff.ts'
import type { Policy, PresetName } from '../cache/policy.ts'
import { resolveTerms } from '../meter/terms.ts'
import { type Traffic, termsOf, trafficOf, type Workload } from './estimate-workload.ts'

export type { Workload, WorkloadPrice } from './estimate-workload.ts'

/** US dollars for a day, and for 30 days. */
export interface Spend {
  daily: Amount
  monthly: Amount
}

/** What the workload costs with one of the policy's lifetimes. */
export interface LifetimeEstimate extends Spend {
  /** As a marker names it, such as `5m`. */
  lifetime: string
  seconds: number
  /** Negative where this lifetime costs more than no cache. */
  saving: Spend
  /** The share of input tokens that is read from the cache, from 0 to 1. */
  hitRate: number
  /** How many requests a day find the fixed part gone. */
  coldRequests: number
  /** The first use of one prefix by which the cache has saved money. Null if it never does. */
  breakEvenRequest: number | null
}

export interface Estimate {
  preset: PresetName
  /** Those of the first turn. */
  rates: Rates
  withoutCache: Spend
  /** The cheapest of `lifetimes`. Null under a policy that caches nothing. */
  withCache: LifetimeEstimate | null
  /** The lifetime that pays best. Null where none costs less than no cache. */
  best: string | null
  lifetimes: LifetimeEstimate[]
  /** Whole sentences. */
  assumptions: string[]
}

/** The requests that stand at one place in their conversations. */
interface WorkloadTurn {
  readonly requests: number
  readonly promptTokens: number
  readonly tariff: Tariff
}

const DAYS_IN_A_MONTH = 30

/**
 * What a workload costs with and without the cache. The number of cold requests is an expectation, rounded to a whole
 * number; the money is exact from there.
 *
 * @example
 * ```ts
 * const { withoutCache, withCache } = estimate({ fixedTokens: 12_000, requestsPerDay: 5000, price: { input: 3 } })
 * console.log(withoutCache.daily, withCache?.daily) // 180 18.0414
 * ```
 */
export function estimate(workload: Workload): Estimate {
  const traffic = trafficOf(workload)
  const { fixedTokens, varyingTokens, outputTokens, requestsPerDay } = traffic
  const termsAt = (promptTokens: number): { policy: Policy; tariff: Tariff } =>
    resolveTerms(workload.model ?? '', termsOf(workload, promptTokens), {}, [])
  const { policy, tariff } = termsAt(fixedTokens + varyingTokens)

  const turns = Array.from({ length: Math.min(traffic.turns, requestsPerDay) }, (_, earlier): WorkloadTurn => {
    const promptTokens = fixedTokens + varyingTokens + earlier * (varyingTokens + outputTokens)
    return {
      requests: Math.ceil((requestsPerDay - earlier) / traffic.turns),
      promptTokens,
      tariff: typeof workload.price === 'function' ? termsAt(promptTokens).tariff : tariff,
    }
  })
  const uncached = new Day(traffic, policy, '')
  for (const turn of turns) uncached.add(turn, turn.requests, 0, 0)
  const withoutCache = spend(uncached.cost.toFixed())

  const rates = tariff.rates as Rates
  const cachesAnything =
    stored(policy, turns.length > 1 ? (turns.at(-1) as WorkloadTurn).promptTokens : fixedTokens) > 0
  const lifetimes = lifetimesOf(policy).map(([lifetime, seconds]): LifetimeEstimate => {
    const day = new Day(traffic, policy, lifetime)
    const coldRequests = day.run(turns, seconds)
    const daily = day.cost.toFixed()
    return {
      lifetime,
      seconds,
      ...spend(daily),
      saving: spend(subtractAmounts(withoutCache.daily, daily)),
      hitRate: day.input && day.read / day.input,
      coldRequests,
      breakEvenRequest: cachesAnything ? breakEven(rates, lifetime) : null,
    }
  })
  const withCache = lifetimes.toSorted((a, b) => new Big(a.daily).cmp(b.daily))[0] ?? null
  const best = withCache && new Big(withCache.saving.daily).gt(0) ? withCache.lifetime : null
  const assumptions = assumptionsOf(traffic, policy)
  return { preset: policy.preset, rates, withoutCache, withCache, best, lifetimes, assumptions }
}

/** A day's bill under one lifetime. */
class Day {
  cost = new Big(0)
  input = 0
  read = 0
  readonly #traffic: Traffic
  readonly #policy: Policy
  readonly #lifetime: string

  constructor(traffic: Traffic, policy: Policy, lifetime: string) {
    this.#traffic = traffic
    this.#policy = policy
    this.#lifetime = lifetime
  }

  /** Bills every turn, and gives the number of cold requests. */
  run(turns: readonly WorkloadTurn[], seconds: number): number {
    const traffic = this.#traffic
    const fixed = stored(this.#policy, traffic.fixedTokens)
    const conversations = (turns[0] as WorkloadTurn).requests
    const lapse = chanceOfLapse(traffic, conversations, seconds)
    const firsts = Math.min(traffic.prefixes, conversations)
    let expected = 0
    let coldRequests = 0
    turns.forEach((turn, index) => {
      const before = turns[index - 1]
      const end = turns.length > 1 ? stored(this.#policy, turn.promptTokens) : fixed
      if (before && traffic.secondsBetweenTurns < seconds) {
        this.add(turn, turn.requests, stored(this.#policy, before.promptTokens), end)
        return
      }
      expected += before ? turn.requests * lapse : firsts + (conversations - firsts) * lapse
      // Rounding the running total keeps the error of many turns under one request.
      const cold = Math.min(Math.round(expected) - coldRequests, turn.requests)
      coldRequests += cold
      this.add(turn, cold, 0, end)
      this.add(turn, turn.requests - cold, fixed, end)
    })
    return coldRequests
  }

  /** Adds requests that read up to `cacheRead` and store up to `end`. */
  add({ promptTokens: input, tariff }: WorkloadTurn, requests: number, cacheRead: number, end: number): void {
    const cacheWrite = this.#policy.stores === 'markers' ? end - cacheRead : 0
    const cacheWriteByTtl = { [this.#lifetime]: cacheWrite }
    const tokens = { input, cacheRead, cacheWrite, cacheWriteByTtl, output: this.#traffic.outputTokens, reasoning: 0 }
    this.cost = this.cost.plus(new Big((tariff.cost(tokens) as Cost).total).times(requests))
    this.input += requests * input
    this.read += requests * cacheRead
  }
}

/** The chance that no other conversation has kept a prefix alive when one needs it. */
function chanceOfLapse(traffic: Traffic, conversations: number, seconds: number): number {
  const { turns, secondsBetweenTurns, prefixes, activeHours, arrivals } = traffic
  const perPrefix = conversations / prefixes
  if (perPrefix <= 1) return 1
  const keptAlive = (turns - 1) * Math.min(secondsBetweenTurns, seconds) + seconds
  const active = activeHours * 3600
  if (arrivals === 'even') return active / perPrefix < keptAlive ? 0 : 1
  // Among n moments spread at random over a span, a gap is longer than a share s of it with chance (1 - s)^n.
  return Math.max(0, 1 - keptAlive / active) ** perPrefix
}

/** How much of a prefix of this length the policy keeps. */
function stored(policy: Policy, tokens: number): number {
  const kept = policy.stores === 'blocks' ? tokens - (tokens % policy.blockTokens) : tokens
  return policy.stores === 'nothing' || kept < policy.minTokens ? 0 : kept
}

function lifetimesOf(policy: Policy): [name: string, seconds: number][] {
  if (policy.stores === 'markers') return Object.entries(policy.lifetimes).map(([name, { seconds }]) => [name, seconds])
  if (policy.stores === 'nothing') return []
  const { ttlSeconds } = policy
  return [[ttlSeconds % 60 === 0 ? `${ttlSeconds / 60}m` : `${ttlSeconds}s`, ttlSeconds]]
}

/** The least n for which one write and n - 1 reads cost less than n prompts at the input rate. */
function breakEven({ input, cachedInput, cacheWrite }: Rates, lifetime: string): number | null {
  const gain = new Big(input).minus(cachedInput ?? input)
  const premium = new Big(cacheWrite[lifetime] ?? input).minus(input)
  if (premium.lt(0)) return 1
  return gain.gt(0) ? premium.minus(premium.mod(gain)).div(gain).toNumber() + 2 : null
}

function spend(daily: Amount): Spend {
  return { daily, monthly: new Big(daily).times(DAYS_IN_A_MONTH).toFixed() }
}

function assumptionsOf(traffic: Traffic, policy: Policy): string[] {
  const { fixedTokens, turns, secondsBetweenTurns, prefixes, activeHours, arrivals } = traffic
  const spread = arrivals === 'even' ? 'evenly' : 'at random'
  const sentences = [
    `${turns > 1 ? 'Conversations start' : 'Requests arrive'} ${spread} over ${activeHours} hours, each day starts with an empty cache, and a month has ${DAYS_IN_A_MONTH} days.`,
  ]
  if (prefixes > 1) sentences.push(`The ${prefixes} prefixes share the traffic equally.`)
  if (turns > 1)
    sentences.push(`Turns are ${secondsBetweenTurns} seconds apart, and each sends all earlier ones again.`)
  if (policy.stores === 'nothing') return sentences
  if (policy.stores === 'markers') {
    sentences.push(`A marker follows the fixed part${turns > 1 ? ', and another follows the newest turn' : ''}.`)
  }
  if (stored(policy, fixedTokens) === 0) {
    const step = policy.stores === 'blocks' ? policy.blockTokens : 1
    const least = Math.max(1, Math.ceil(policy.minTokens / step)) * step
    sentences.push(`The fixed part is under the minimum of ${least} tokens, so it is not cached by itself.`)
  }
  return sentences
}

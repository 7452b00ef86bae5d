// A model that the price list lacks, priced by what the agent itself says that each session cost.
import Big from 'big.js'
import { Tariff } from '../../billing/tariff.ts'
import type { Policy } from '../../cache/policy.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import type { StatedCost } from '../import/stated-costs.ts'
import { entryOf } from '../tally.ts'
import type { Charge } from './groups.ts'

/** Claude's rates as multiples of the input rate. Only that of a read differs between its models. */
const MULTIPLES = { minutes: 1.25, hour: 2, output: 5, reads: [0.1, 0.05, 0.025] }
const RATE_DECIMALS = 9
/** Past any real price, and short of the noise in a sum of floats. */
export const COST_DECIMALS = 12

export interface SessionPrice {
  readonly tariff: Tariff
  charge(tokens: TokenCounts): Charge['cost']
}

/** One model's price in each session. */
export class StatedPrices {
  readonly #sessions: ReadonlyMap<string, StatedCost>
  readonly #policy: Policy
  readonly #prices = new Map<string, SessionPrice>()
  readonly #tariffs = new Map<string, Tariff>()
  /** For a session that states nothing: the rates that another's cost works out to, if they are whole cents. */
  readonly #confirmed: SessionPrice | undefined

  constructor(sessions: ReadonlyMap<string, StatedCost>, policy: Policy) {
    this.#sessions = sessions
    this.#policy = policy
    const largest = [...sessions.values()].sort((a, b) => b.dollars - a.dollars).find((one) => ratesOf(one).isRound)
    const tariff = largest && this.#tariffOf(largest)
    this.#confirmed = tariff && { tariff, charge: (tokens) => tariff.cost(tokens) }
  }

  of(session: string | undefined): SessionPrice | undefined {
    const stated = session === undefined ? undefined : this.#sessions.get(session)
    if (session === undefined || !stated) return this.#confirmed
    return entryOf(this.#prices, session, () => shareOut(stated, this.#tariffOf(stated)))
  }

  #tariffOf(stated: StatedCost): Tariff {
    const { input, read } = ratesOf(stated)
    const rate = (multiple: number): string => new Big(input).times(multiple).toFixed()
    const cacheWrite = { '5m': rate(MULTIPLES.minutes), '1h': rate(MULTIPLES.hour) }
    const price = { input: rate(1), cachedInput: rate(read), output: rate(MULTIPLES.output), cacheWrite }
    return entryOf(this.#tariffs, `${input} ${read}`, () => new Tariff(price, this.#policy))
  }
}

/** The input rate that gives this cost. A read multiple under which that is a whole number of cents is the right one. */
function ratesOf(stated: StatedCost): { input: string; read: number; isRound: boolean } {
  const { dollars, input, cacheRead, cacheWrite, hourWrite = 0, output } = stated
  const written = (cacheWrite - hourWrite) * MULTIPLES.minutes + hourWrite * MULTIPLES.hour
  const rest = input - cacheRead - cacheWrite + written + output * MULTIPLES.output
  const fits = MULTIPLES.reads.map((read) => {
    const rate = ((dollars * 1e6) / (rest + cacheRead * read)).toFixed(RATE_DECIMALS)
    return { input: rate, read, isRound: Number(rate) > 0 && rate.endsWith('0'.repeat(RATE_DECIMALS - 2)) }
  })
  return fits.find(({ isRound }) => isRound) ?? (fits[0] as (typeof fits)[number])
}

/** Each charge is its share of the stated cost. It is the running total that is rounded, so the shares add up exactly. */
function shareOut(stated: StatedCost, tariff: Tariff): SessionPrice {
  const weightOf = (tokens: Omit<TokenCounts, 'cacheWriteByTtl' | 'reasoning'>, hour = 0): Big => {
    const cacheWriteByTtl = { '5m': tokens.cacheWrite - hour, '1h': hour }
    return new Big(tariff.cost({ ...tokens, cacheWriteByTtl, reasoning: 0 })?.total ?? 0)
  }
  const whole = weightOf(stated, stated.hourWrite)
  let [weight, charged] = [new Big(0), new Big(0)]
  return {
    tariff,
    charge(tokens) {
      weight = weight.plus(weightOf(tokens, stated.hourWrite === undefined ? 0 : tokens.cacheWriteByTtl['1h']))
      const before = charged
      charged = whole.eq(0) ? whole : weight.times(stated.dollars).div(whole).round(COST_DECIMALS)
      const total = charged.minus(before).toFixed()
      return { total, withoutCache: tariff.cost(tokens)?.withoutCache ?? total }
    },
  }
}

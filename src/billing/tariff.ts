import type { Policy } from '../cache/policy.ts'
import type { Served, TokenCounts } from '../prompt/counts.ts'
import { type Amount, decimalsOf, formatUnits, toUnits } from './money.ts'
import { multiplesOf, type Price, type Rates, ratesFor } from './rates.ts'

/** US dollars. `total` is the sum of the parts. */
export interface Cost {
  total: Amount
  /** What the same call would cost at one flat input rate. */
  withoutCache: Amount
  /** The input that was neither read nor written. */
  input: Amount
  cacheRead: Amount
  cacheWrite: Amount
  output: Amount
  /** What is not charged by the token: fees for web searches, or the whole of a cost that a router stated. */
  other?: Amount
}

/** What a call's price may depend on. */
export interface PricedCall {
  at: number
  /** The prompt's tokens. */
  input: number
  request: Record<string, unknown>
  /** What the provider's reply named, where it did. It wins over the request. */
  served?: Pick<Served, 'model' | 'tier' | 'speed' | 'region' | 'host'> | undefined
  /** Puts a sentence on the call's receipt, such as one on a surcharge that the price leaves out. */
  note?: ((sentence: string) => void) | undefined
}

/** Rates are per million tokens. */
const MILLION_DECIMALS = 6

/** Rates as integers of one scale, so that a call costs a few multiplications and nothing is rounded. */
class IntegerRates {
  readonly scale: number
  readonly input: bigint
  readonly cachedInput: bigint
  readonly output: bigint
  readonly #cacheWrite: readonly (readonly [ttl: string, rate: bigint])[]

  constructor({ input, cachedInput, cacheWrite, output }: Rates) {
    const cached = cachedInput ?? input
    const scale = Math.max(...[input, cached, output, ...Object.values(cacheWrite)].map(decimalsOf))
    this.scale = scale + MILLION_DECIMALS
    this.input = toUnits(input, scale)
    this.cachedInput = toUnits(cached, scale)
    this.output = toUnits(output, scale)
    this.#cacheWrite = Object.entries(cacheWrite).map(([ttl, rate]) => [ttl, toUnits(rate, scale)])
  }

  charges(tokens: TokenCounts): { fresh: bigint; read: bigint; written: bigint } {
    // A write whose lifetime has no rate costs as much as any other input.
    let written = BigInt(tokens.cacheWrite) * this.input
    for (const [ttl, rate] of this.#cacheWrite)
      written += BigInt(tokens.cacheWriteByTtl[ttl] ?? 0) * (rate - this.input)
    const fresh = BigInt(tokens.input - tokens.cacheRead - tokens.cacheWrite) * this.input
    return { fresh, read: BigInt(tokens.cacheRead) * this.cachedInput, written }
  }
}

/** What a model charges. It never changes, so an open call keeps the rates that it began with. */
export class Tariff {
  readonly price: Price | undefined
  readonly rates: Rates | null
  readonly #money: IntegerRates | null
  readonly #weights: IntegerRates

  constructor(price: Price | undefined, policy: Policy) {
    this.price = price && structuredClone(price)
    this.rates = price ? ratesFor(price, policy) : null
    this.#money = this.rates && new IntegerRates(this.rates)
    this.#weights = this.#money?.input ? this.#money : new IntegerRates(multiplesOf(policy))
  }

  /** The input charge in tokens at the input rate, rounded up, plus the output. */
  billedTokens(tokens: TokenCounts): number {
    const { fresh, read, written } = this.#weights.charges(tokens)
    const { input } = this.#weights
    return Number((fresh + read + written + input - 1n) / input) + tokens.output
  }

  cost(tokens: TokenCounts): Cost | null {
    if (!this.#money) return null
    const { scale, input, output: outputRate } = this.#money
    const { fresh, read, written } = this.#money.charges(tokens)
    const output = BigInt(tokens.output) * outputRate
    return {
      total: formatUnits(fresh + read + written + output, scale),
      withoutCache: formatUnits(BigInt(tokens.input) * input + output, scale),
      input: formatUnits(fresh, scale),
      cacheRead: formatUnits(read, scale),
      cacheWrite: formatUnits(written, scale),
      output: formatUnits(output, scale),
    }
  }
}

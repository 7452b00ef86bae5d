import Big from 'big.js'
import type { Policy } from '../cache/policy.ts'
import type { Modality } from '../prompt/counts.ts'
import type { Amount } from './money.ts'

/** US dollars per million tokens, as numbers or decimal strings. */
export interface Price {
  input: number | string
  output: number | string
  /** If omitted, the input rate times the policy's `readMultiple`. */
  cachedInput?: number | string | undefined
  /** By lifetime, such as `{ '1h': 6 }`. If omitted, the input rate times that lifetime's `writeMultiple`. */
  cacheWrite?: Record<string, number | string> | undefined
  /** For the tokens that a provider reports as audio, image or video. If omitted, the rates of text. */
  media?: { [Kind in Modality]?: MediaPrice | undefined } | undefined
  /** US dollars per thousand of the provider's own web searches. */
  webSearches?: number | string | undefined
}

/** One of a list of prices. */
export interface DatedPrice extends Price {
  /** When it starts, such as `2027-02-01` (UTC) or `2027-02-01T00:00+01:00`. The earliest price also holds before that. */
  from?: string | undefined
}

export interface MediaPrice {
  input?: number | string | undefined
  cachedInput?: number | string | undefined
  output?: number | string | undefined
}

/** US dollars per million tokens. */
export interface Rates {
  readonly input: Amount
  /** Null for a model that caches nothing. */
  readonly cachedInput: Amount | null
  /** By lifetime. Empty where writing costs nothing extra. */
  readonly cacheWrite: Readonly<Record<string, Amount>>
  readonly output: Amount
}

/** `automatic` rounds its derived rate to a tenth of a cent, so that it can be printed on a price list. */
const LISTED_DECIMALS = 3

export function ratesFor(price: Price, policy: Policy): Rates {
  const input = new Big(price.input)
  const derived = input.times(policy.readMultiple)
  const listed = policy.preset === 'automatic' ? derived.round(LISTED_DECIMALS, Big.roundHalfUp) : derived
  // Rounding up must not make a cached token dearer than a fresh one.
  const cached = price.cachedInput ?? (listed.gt(input) && derived.lte(input) ? input : listed)
  return Object.freeze({
    input: input.toFixed(),
    cachedInput: policy.stores === 'nothing' ? null : new Big(cached).toFixed(),
    cacheWrite:
      policy.stores === 'markers'
        ? writeRates(policy, (ttl, multiple) => price.cacheWrite?.[ttl] ?? input.times(multiple))
        : listedWriteRates(price),
    output: new Big(price.output).toFixed(),
  })
}

/** The policy's multiples as rates, with an input rate of 1. */
export function multiplesOf(policy: Policy): Rates {
  const cacheWrite = writeRates(policy, (_ttl, multiple) => multiple)
  return { input: '1', cachedInput: new Big(policy.readMultiple).toFixed(), cacheWrite, output: '0' }
}

function writeRates(policy: Policy, rate: (ttl: string, multiple: number) => Big.BigSource): Rates['cacheWrite'] {
  const lifetimes = policy.stores === 'markers' ? Object.entries(policy.lifetimes) : []
  return Object.freeze(
    Object.fromEntries(lifetimes.map(([ttl, { writeMultiple }]) => [ttl, new Big(rate(ttl, writeMultiple)).toFixed()])),
  )
}

/** A provider that no preset describes may still charge for the writes that it reports. */
function listedWriteRates({ cacheWrite = {} }: Price): Rates['cacheWrite'] {
  return Object.freeze(
    Object.fromEntries(Object.entries(cacheWrite).map(([ttl, rate]) => [ttl, new Big(rate).toFixed()])),
  )
}

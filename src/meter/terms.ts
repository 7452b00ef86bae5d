import type { CachedFrom } from '../billing/counts.ts'
import type { Price } from '../billing/rates.ts'
import { type PricedCall, Tariff } from '../billing/tariff.ts'
import type { Policy } from '../cache/policy.ts'
import { presetFor } from '../cache/presets.ts'
import { CachemeterError, messageOf } from '../errors.ts'
import { formatPath, type Path } from '../json/path.ts'
import type { ModelTerms, OfferedTerms } from './options.ts'
import { checkSettings, invalidConfig, priceSchema } from './schema.ts'
import { type PriceList, priceListOf, tariffAt } from './tariffs.ts'

export interface Terms {
  readonly policy: Policy
  /** Read it with `tariffOf`. */
  readonly priceList: PriceList
  /** The tariff that was in force when the settings were read. */
  readonly tariff: Tariff
  /** Set where the price depends on the call. */
  readonly tariffFor: ((call: PricedCall) => Tariff) | undefined
  readonly cachedFrom: CachedFrom
  /** Whether nobody chose `cachedFrom`, and it would not bill a provider's counts. */
  readonly cachedFromIsDefault: boolean
  /** Whether a provider serves the model. */
  readonly hosted: boolean
  /** Whether the policy only stands in for a provider's, so that none of its rules may be stated as that provider's. */
  readonly rulesAssumed: boolean
}

/**
 * A model's own terms, over those that `termsFor` offered. A setting of its own that the policy would ignore is refused,
 * since it was written to change a bill.
 */
export function resolveTerms(model: string, own: ModelTerms, offered: OfferedTerms, path: Path): Terms {
  const { price = offered.price, cache = offered.cache, cachedFrom = offered.cachedFrom } = own
  const { preset = 'automatic', ...changes } = typeof cache === 'string' ? { preset: cache } : (cache ?? {})
  const policy = structuredClone(presetFor(preset, model))
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined) continue
    if (!(key in policy)) throw invalidConfig([...path, 'cache', key], `does not apply to the ${preset} policy`)
    Object.assign(policy, { [key]: structuredClone(value) })
  }
  for (const ttl of [own.price ?? []].flat().flatMap(({ cacheWrite = {} }) => Object.keys(cacheWrite))) {
    if (policy.stores !== 'markers' || !(ttl in policy.lifetimes)) {
      throw invalidConfig([...path, 'price', 'cacheWrite', ttl], `is not a lifetime of the ${preset} policy`)
    }
  }
  const tariffFor =
    !own.price && offered.priceFor ? tariffsBy(offered.priceFor, policy, [...path, 'priceFor']) : undefined
  const priceList = priceListOf(price, policy)
  return {
    policy,
    priceList,
    tariff: tariffAt(priceList, Date.now()),
    tariffFor,
    cachedFrom: cachedFrom ?? defaultCachedFrom(policy),
    cachedFromIsDefault: cachedFrom === undefined && policy.servedBy !== 'provider',
    hosted: policy.servedBy === 'provider' || offered.hosted === true,
    rulesAssumed: offered.hosted === true && own.cache === undefined && cache === 'automatic',
  }
}

/** A provider's count is its bill. A tenant that paid for a write is owed the read. Any other discount is for work skipped. */
function defaultCachedFrom({ servedBy, stores }: Policy): CachedFrom {
  if (servedBy === 'provider') return 'upstream'
  return stores === 'blocks' ? 'confirmed' : 'index'
}

function tariffsBy(
  priceFor: (call: PricedCall) => Price | null,
  policy: Policy,
  path: Path,
): (call: PricedCall) => Tariff {
  const tariffs = new WeakMap<Price, Tariff>()
  const unpriced = new Tariff(undefined, policy)
  const ask = (call: PricedCall): Price | null => {
    try {
      return priceFor(call)
    } catch (cause) {
      const param = formatPath(path)
      throw new CachemeterError('invalid_config', `${param} failed: ${messageOf(cause)}`, { param, cause })
    }
  }
  return (call) => {
    const price = ask(call)
    if (price === null) return unpriced
    let tariff = tariffs.get(price)
    if (!tariff) {
      checkSettings(priceSchema, price, path)
      tariff = new Tariff(price, policy)
      tariffs.set(price, tariff)
    }
    return tariff
  }
}

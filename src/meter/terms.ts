import type { CachedFrom } from '../billing/counts.ts'
import { Tariff } from '../billing/tariff.ts'
import type { Policy } from '../cache/policy.ts'
import { presetFor } from '../cache/presets.ts'
import type { Path } from '../conversation/path.ts'
import type { ModelTerms } from './options.ts'
import { invalidConfig } from './schema.ts'

export interface Terms {
  readonly policy: Policy
  readonly tariff: Tariff
  readonly cachedFrom: CachedFrom
}

/** A setting that its policy would ignore is refused, since it was written to change a bill. */
export function resolveTerms(model: string, { price, cache, cachedFrom = 'index' }: ModelTerms, path: Path): Terms {
  const { preset = 'automatic', ...changes } = typeof cache === 'string' ? { preset: cache } : (cache ?? {})
  const policy = structuredClone(presetFor(preset, model))
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined) continue
    if (!(key in policy)) throw invalidConfig([...path, 'cache', key], `does not apply to the ${preset} policy`)
    Object.assign(policy, { [key]: structuredClone(value) })
  }
  for (const ttl of Object.keys(price?.cacheWrite ?? {})) {
    if (policy.stores !== 'markers' || !(ttl in policy.lifetimes)) {
      throw invalidConfig([...path, 'price', 'cacheWrite', ttl], `is not a lifetime of the ${preset} policy`)
    }
  }
  return { policy, tariff: new Tariff(price, policy), cachedFrom }
}

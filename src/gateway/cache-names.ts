import { findModelKey, isPattern } from '../meter/model-patterns.ts'
import type { Description } from '../upstream/discovery/engines.ts'
import { baseModels } from '../upstream/discovery/learn.ts'
import type { UpstreamOptions } from './settings.ts'

/**
 * The name under which each model's prefixes are kept. Names for one model of one engine get the same. No URL goes into
 * it, so that adding a replica keeps the cache. A pattern has none where each name that it matches is a model of its own.
 */
export function cacheNames(upstreams: ReadonlyMap<string, UpstreamOptions>): Map<string, string> {
  const byServed = new Map<string, string>()
  const names = new Map<string, string>()
  for (const [name, upstream] of upstreams) {
    const model = upstream.model ?? name
    if (upstream.model === undefined && isPattern(name)) continue
    const served = `${engineOf(upstream)} ${model}`
    // A caller who asks for the engine's own name reaches the same model through a pattern.
    const any = upstreams.get(findModelKey(upstreams.keys(), model) ?? '')
    const matchedToo = any && any.model === undefined && engineOf(any) === engineOf(upstream) && !upstreams.has(model)
    names.set(name, byServed.get(served) ?? (matchedToo ? model : name))
    byServed.set(served, names.get(name) as string)
  }
  return names
}

/** The same for every entry whose engine has one base model and, as llama.cpp and SGLang do, answers any name with it. */
export function onlyModel(
  upstream: UpstreamOptions,
  descriptions: readonly (Description | undefined)[],
): string | undefined {
  const answersAnyName = descriptions.some(
    (description) =>
      (description?.kind === 'llama.cpp' || description?.kind === 'sglang') && baseModels(description).length <= 1,
  )
  return answersAnyName ? engineOf(upstream) : undefined
}

function engineOf({ urls }: UpstreamOptions): string {
  return JSON.stringify([...new Set(urls)].sort())
}

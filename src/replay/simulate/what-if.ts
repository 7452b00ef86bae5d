import { predictCounts } from '../../billing/counts.ts'
import { firstReaching, proportional, scaled } from '../../billing/scale.ts'
import type { Tariff } from '../../billing/tariff.ts'
import { cacheKeysFor } from '../../cache/cache-keys.ts'
import type { Breakpoint } from '../../cache/markers.ts'
import type { Plan } from '../../cache/plan.ts'
import type { Policy } from '../../cache/policy.ts'
import { MemoryStore } from '../../cache/stores/memory-store.ts'
import { NO_MATCH, type Scope } from '../../cache/stores/store.ts'
import type { Prompt } from '../../prompt/prompt.ts'
import type { Family } from '../findings/families.ts'
import { entryOf, Tally } from '../tally.ts'

/** What stays the same of a request, whatever is tried on it. */
export interface Call {
  readonly scope: Scope
  readonly at: number
  readonly family: Family
  readonly promptTokens: number
  readonly input: number
  /** Input that is billed beside the prompt's, and never cached. */
  readonly otherInput: number
  readonly output: number
  readonly capacityTokens: number | undefined
}

/** A request as it might have been sent and served. */
export interface Variant {
  readonly policy: Policy
  readonly tariff: Tariff
  readonly prompt: Prompt
  readonly plan: Plan
  readonly breakpoints: readonly Breakpoint[]
}

/** Room for some 50 million tokens in the smallest blocks that a provider uses. */
const INDEX_BYTES = 48 * 1024 * 1024

/** A cache of its own for one variant of a log, with the bill by family. */
export class WhatIf {
  readonly tallies: Map<Family, Tally> = new Map()
  readonly #store = new MemoryStore(INDEX_BYTES)

  serve(call: Call, { policy, tariff, prompt, plan, breakpoints }: Variant): void {
    const { scope, at, capacityTokens, output } = call
    const { promptTokens } = plan
    const input = call.promptTokens === 0 ? call.input : scaled(promptTokens, call.promptTokens, call.input)
    const tally = entryOf(this.tallies, call.family, () => new Tally())
    if (input < policy.minTokens) {
      tally.add(tariff, { input: input + call.otherInput, cacheRead: 0, cacheWrite: 0, cacheWriteByTtl: {}, output })
      return
    }
    const cacheKeys = cacheKeysFor(policy, plan, prompt.parts, breakpoints)
    const { keys, rule, markers } = cacheKeys
    const match = keys.length === 0 ? NO_MATCH : this.#store.lookup({ scope, keys, rule, at })
    const scale = proportional(promptTokens, input)
    const writes = cacheKeys.writes(match, firstReaching(scale, promptTokens, policy.minTokens))
    if (writes) {
      this.#store.commit({
        scope,
        keys: writes.keys,
        ttlSeconds: writes.ttlSeconds,
        tokens: writes.tokens,
        at,
        capacityTokens,
      })
    }
    const found = { policy, scale, matchedTokens: cacheKeys.position(match.depth), markers }
    const { cacheRead, cacheWrite, cacheWriteByTtl } = predictCounts(found)
    tally.add(tariff, { input: input + call.otherInput, cacheRead, cacheWrite, cacheWriteByTtl, output })
  }

  /** Undefined where none of these families was served. */
  total(families: readonly Family[]): Tally | undefined {
    const tallies = families.flatMap((family) => this.tallies.get(family) ?? [])
    return tallies.length === 0 ? undefined : tallies.reduce((sum, tally) => sum.absorb(tally), new Tally())
  }

  close(): void {
    this.#store.close()
  }
}

import type { PromptPart } from '../prompt/prompt.ts'
import { type Breakpoint, partsInReach } from './markers.ts'
import type { Plan, Tokenized } from './plan.ts'
import type { BlockPolicy, MarkerPolicy, Policy } from './policy.ts'
import { type Commit, KEY_BYTES, type Lookup, type Match } from './stores/store.ts'

/** Where a marker stands in the prompt's tokens, and the lifetime that it asks for. */
export interface MarkedPosition {
  readonly position: number
  readonly ttl: string
}

export interface Writes extends Pick<Commit, 'keys' | 'ttlSeconds' | 'tokens'> {
  /** The token positions of the first key and of the last. */
  readonly first: number
  readonly last: number
}

/** What a policy makes of one prompt: where a store may match it, and what a store keeps of it. */
export interface CacheKeys {
  readonly keys: Uint8Array
  readonly rule: Lookup['rule']
  readonly markers: readonly MarkedPosition[]
  /** The token position of a match's depth. */
  position(depth: number): number
  /** What to store or renew, given that a prefix shorter than `shortest` tokens is under the minimum. */
  writes(match: Match, shortest: number): Writes | undefined
}

const NO_KEYS = new Uint8Array()
const NO_MARKERS: readonly MarkedPosition[] = []
const NOT_CACHED: CacheKeys = {
  keys: NO_KEYS,
  rule: 'run',
  markers: NO_MARKERS,
  position: () => 0,
  writes: () => undefined,
}

/** `blocks` is what blocks are cut from. */
export function cacheKeysFor(
  policy: Policy,
  plan: Plan,
  parts: readonly PromptPart[],
  breakpoints: readonly Breakpoint[],
  blocks: Tokenized = plan,
): CacheKeys {
  if (policy.stores === 'blocks')
    return blocks.promptTokens < policy.blockTokens ? NOT_CACHED : new BlockKeys(policy, blocks)
  return policy.stores === 'markers' ? new MarkerKeys(policy, plan, parts, breakpoints) : NOT_CACHED
}

class BlockKeys implements CacheKeys {
  readonly keys: Uint8Array
  readonly rule = 'run'
  readonly markers = NO_MARKERS
  readonly #policy: BlockPolicy

  constructor(policy: BlockPolicy, blocks: Tokenized) {
    this.keys = blocks.blockKeys
    this.#policy = policy
  }

  position(depth: number): number {
    return depth * this.#policy.blockTokens
  }

  writes(_match: Match, shortest: number): Writes | undefined {
    const { ttlSeconds, blockTokens } = this.#policy
    const last = this.position(this.keys.length / KEY_BYTES)
    if (last < shortest) return undefined
    return { keys: this.keys, ttlSeconds: [ttlSeconds], tokens: [blockTokens], first: blockTokens, last }
  }
}

class MarkerKeys implements CacheKeys {
  readonly keys: Uint8Array
  readonly rule = 'deepest'
  readonly markers: readonly MarkedPosition[]
  readonly #plan: Plan
  readonly #breakpoints: readonly Breakpoint[]
  readonly #reached: readonly number[]

  constructor(policy: MarkerPolicy, plan: Plan, parts: readonly PromptPart[], breakpoints: readonly Breakpoint[]) {
    this.#plan = plan
    this.#breakpoints = breakpoints
    this.#reached = partsInReach(parts, breakpoints, policy.lookback)
    this.keys = plan.prefixKeys(this.#reached)
    this.markers = breakpoints.map(({ part, ttl }) => ({ position: plan.end(part), ttl }))
  }

  position(depth: number): number {
    return this.#plan.end(this.#reached[depth - 1] ?? -1)
  }

  writes(match: Match, shortest: number): Writes | undefined {
    const hit = this.position(match.depth) < shortest ? -1 : (this.#reached[match.depth - 1] ?? -1)
    const lifetimes = new Map<number, number>(hit < 0 ? [] : [[hit, match.ttlSeconds]])
    for (const { part, seconds } of this.#breakpoints) {
      if (part === hit || this.#plan.end(part) < shortest) continue
      // Nobody pays to write what was just read, so it gets no longer a life than the entry that was hit.
      lifetimes.set(part, part < hit ? Math.min(seconds, match.ttlSeconds) : seconds)
    }
    if (lifetimes.size === 0) return undefined
    const parts = [...lifetimes.keys()].sort((a, b) => a - b)
    return {
      keys: this.#plan.prefixKeys(parts),
      ttlSeconds: parts.map((part) => lifetimes.get(part) as number),
      tokens: parts.map((part, index) => this.#plan.end(part) - this.#plan.end(parts[index - 1] ?? -1)),
      first: this.#plan.end(parts[0] as number),
      last: this.#plan.end(parts.at(-1) as number),
    }
  }
}

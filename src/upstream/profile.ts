import type { LoadedTokenizer, TemplateSources } from '../tokenizer/index.ts'
import type { TagCost } from './request/tenant-tag.ts'

export type EngineKind = 'llama.cpp' | 'vllm' | 'sglang' | 'ollama' | 'dynamo'

/** What is known of the engine that serves a model. Whatever is left out is unknown, and assumed to be the unsafe case. */
export interface EngineProfile {
  readonly kind?: EngineKind | undefined
  readonly version?: string | undefined
  readonly contextTokens?: number | undefined
  /** The most that the context can be, where the engine chooses it only as it loads the model. */
  readonly trainedTokens?: number | undefined
  /** What the model reads beside text: `image`, `audio`. */
  readonly modalities?: readonly string[] | undefined
  readonly thinks?: boolean | undefined
  /** The engine reuses whole blocks of this many tokens. */
  readonly blockTokens?: number | undefined
  readonly caches?: boolean | undefined
  /** Whether it counts cached tokens. If it does, a reply without the count reused none. */
  readonly reportsCache?: boolean | undefined
  /** Whether its version leaves out a count of 0, so that no count may also mean that its counting is turned off. */
  readonly omitsZeroCount?: boolean | undefined
  readonly honoursCacheSalt?: boolean | undefined
  /** Whether it passes on a call to a tool that is not in `tools`. */
  readonly callsUnlistedTools?: boolean | undefined
}

/** A profile, with what the gateway has made of it for one model. */
export interface ServingEngine extends EngineProfile {
  /** The name under which prefixes are kept, where several names share one cache. */
  readonly cacheName?: string | undefined
  /** The same for all names of an engine whose one model answers to any name. */
  readonly onlyModel?: string | undefined
  /** The engine's id for it, where it is a LoRA adapter. */
  readonly adapter?: string | undefined
  /** The engine's own, once they have been checked against its counts. Settings override both. */
  readonly tokenizer?: LoadedTokenizer | undefined
  readonly templates?: TemplateSources | undefined
  /** By the engine's own count. */
  readonly tagCost?: TagCost | undefined
  /** When the engine was last seen to lose its cache of a model, in epoch milliseconds. */
  coldSince?(model: string): number
}

export const UNKNOWN_ENGINE: ServingEngine = {}

/** llama.cpp reads only a string as `tool_choice`, and Ollama none. */
export function forcesByName({ kind }: EngineProfile): boolean {
  return kind !== 'llama.cpp' && kind !== 'ollama'
}

/** How much of a cached prefix the engine can reuse, by what it says of itself. It always computes the last token. */
export function reusableTokens({ caches, blockTokens }: EngineProfile, cached: number, input: number): number {
  if (caches === false) return 0
  if (blockTokens === undefined) return cached
  const most = Math.max(0, Math.min(cached, input - 1))
  return most - (most % blockTokens)
}

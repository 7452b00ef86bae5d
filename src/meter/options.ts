import type { CachedFrom } from '../billing/counts.ts'
import type { DatedPrice, Price } from '../billing/rates.ts'
import type { CallEndpoint, Receipt } from '../billing/receipt.ts'
import type { PricedCall } from '../billing/tariff.ts'
import type { Lifetime, PresetName } from '../cache/policy.ts'
import type { Endpoint, MediaKind } from '../prompt/conversation.ts'
import type { LaterSystem } from '../prompt/messages.ts'
import type { Section } from '../prompt/prompt.ts'
import type { TokenizerSource } from '../tokenizer/index.ts'

/** A policy that starts from a preset: `{ preset: 'automatic', blockTokens: 16, ttlSeconds: 3600 }`. */
export interface PolicyOptions {
  /** If omitted, `automatic`. */
  preset?: PresetName | undefined
  order?: Section[] | undefined
  minTokens?: number | undefined
  readMultiple?: number | undefined
  /** For a policy that stores blocks. */
  blockTokens?: number | undefined
  ttlSeconds?: number | undefined
  /** For a policy that stores up to markers. */
  maxMarkers?: number | undefined
  lookback?: number | undefined
  lifetimes?: Record<string, Lifetime> | undefined
}

/** How a model caches and what it costs. */
export interface ModelTerms {
  /** A list changes the price at each `from`. A call pays the one of the time when it began. */
  price?: Price | DatedPrice[] | undefined
  cache?: PresetName | PolicyOptions | undefined
  cachedFrom?: CachedFrom | undefined
}

export interface OfferedTerms extends ModelTerms {
  price?: Price | undefined
  /** The price of one call, such as a long-context tier's. Give the same object for the same price, or null for none. */
  priceFor?: ((call: PricedCall) => Price | null) | undefined
  /** Whether a provider serves the model, so that a cache count which its usage leaves out is 0. */
  hosted?: boolean | undefined
}

export interface ModelOptions extends ModelTerms {
  /** A Hugging Face id, a folder or a file. If omitted, the embedded o200k vocabulary. */
  tokenizer?: TokenizerSource | undefined
  /** Jinja source, or the path of a file that holds it. If omitted, the template that comes with the tokenizer. */
  chatTemplate?: string | undefined
  /** The size of the engine's real cache, over all tenants. */
  capacityTokens?: number | undefined
  /** How many tokens each image, sound and file counts as. */
  mediaTokens?: { [Kind in MediaKind]?: number | undefined } | undefined
  /** If omitted, found by trying the template, and `user` without one. */
  laterSystem?: LaterSystem | undefined
  /** The most tokens that the engine takes in one call. If omitted, as the engine says of itself. */
  contextTokens?: number | undefined
  /** What the model reads beside text. Other media become a notice. If omitted, as the engine says of itself. */
  modalities?: ('image' | 'audio')[] | undefined
  /** Where a tool that a search has loaded goes: after the other tools, or into the history. If omitted, by the engine. */
  loadedTools?: 'tools' | 'history' | undefined
  /** What a gateway serves it on. If omitted, all, but `completions` only on an engine that honours `cache_salt`. */
  endpoints?: CallEndpoint[] | undefined
  /** Members that a gateway adds to its entry in OpenRouter's list, such as `hugging_face_id`. */
  openRouter?: Record<string, unknown> | undefined
}

/** What `configure` can replace. */
export interface ModelSettings {
  /** By name; `'*'` matches every other model. If omitted, any model, with the defaults and no price. */
  models?: Record<string, ModelOptions> | undefined
  /** Gives the terms of a model that only `'*'` matches, such as a list price. What `'*'` itself sets wins. */
  termsFor?: ((model: string) => OfferedTerms | undefined) | undefined
}

export interface MeterOptions extends ModelSettings {
  /** `'memory'` or a Redis URL. */
  store?: string | undefined
  /** The bound on the index, the tokenized text and all other state. If omitted, 256 MiB. */
  maxMemoryBytes?: number | undefined
  /** How many threads may share the tokenizing of one long prompt. If omitted, the cores, up to 4. */
  maxThreads?: number | undefined
  /** Sees each receipt once. `settle` waits for a promise that it returns. */
  onReceipt?: ((receipt: Receipt<Endpoint>) => unknown) | undefined
}

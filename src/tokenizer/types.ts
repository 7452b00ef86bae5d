import type { Tokenizer } from '#binding'

/** A Hugging Face id (optionally `id@revision`), a folder or a file; or a tiktoken rank file with its settings. */
export type TokenizerSource = string | { ranks: string; pattern: string; specialTokens?: Record<string, number> }

/** Jinja sources. `toolUse`, where a model has one, serves requests with tools. */
export interface TemplateSources {
  default?: string
  toolUse?: string
}

export interface TokenizerParts {
  native: Tokenizer
  templates: TemplateSources
  /** `bos_token`, `eos_token` and the like, as transformers passes them to a template. */
  templateVariables: Record<string, unknown>
}

export interface LoadedTokenizer extends TokenizerParts {
  embedded: boolean
  /** Takes now the memory that tokenizing on so many threads needs. */
  warmUp(threads?: number): Promise<void>
  /** Adds no special tokens, and reads the spelling of one as plain text. */
  encode(text: string): Promise<Uint32Array>
}

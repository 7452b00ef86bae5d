import type { Tokenizer } from '#binding'

/** A Hugging Face id (optionally `id@revision`), a folder or a file; or a tiktoken rank file with its settings. */
export type TokenizerSource = string | { ranks: string; pattern: string; specialTokens?: Record<string, number> }

export interface TokenizerParts {
  native: Tokenizer
  /** Jinja sources. `toolUse`, where a model has one, serves requests with tools. */
  templates: { default?: string; toolUse?: string }
  /** `bos_token`, `eos_token` and the like, as transformers passes them to a template. */
  templateVariables: Record<string, unknown>
}

export interface LoadedTokenizer extends TokenizerParts {
  embedded: boolean
  /** Resolves once the tokenizer runs at full speed. The embedded one starts slower, and otherwise speeds up in use. */
  warmUp(threads?: number): Promise<void>
  /** Adds no special tokens, and reads the spelling of one as plain text. */
  encode(text: string): Promise<Uint32Array>
}

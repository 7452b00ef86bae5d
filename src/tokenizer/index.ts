import { CachemeterError } from '../errors.ts'
import { fromNative, native, throwNative } from '../native/index.ts'
import type { LoadedTokenizer, TokenizerParts, TokenizerSource } from './types.ts'

export { readTemplate } from './templates.ts'
export type { LoadedTokenizer, TemplateSources, TokenizerSource } from './types.ts'

/**
 * Loads a tokenizer, with the chat templates that come with it, off the event loop.
 *
 * @example
 * const tokenizer = await loadTokenizer('HuggingFaceTB/SmolLM2-135M-Instruct')
 * const ids = await tokenizer.encode('Hello')
 */
export async function loadTokenizer(source: TokenizerSource | undefined): Promise<LoadedTokenizer> {
  const embedded = source === undefined
  const parts = embedded ? await loadEmbedded() : await loadNamed(source)
  const tokenizer = parts.native
  const { inlineLength } = tokenizer
  const ids = new Uint32Array(inlineLength)
  const encodeInline = tokenizer.bindEncode(ids)
  return {
    ...parts,
    embedded,
    warmUp: (threads = 1) => tokenizer.warmUp(threads).catch(throwNative),
    encode: (text) => {
      try {
        const count = text.length <= inlineLength ? encodeInline(text) : Infinity
        return count <= ids.length ? Promise.resolve(ids.slice(0, count)) : tokenizer.encode(text).catch(throwNative)
      } catch (error) {
        return Promise.reject(fromNative(error))
      }
    },
  }
}

let sharedEmbedded: Promise<TokenizerParts['native']> | undefined

/** The embedded vocabulary never changes, so all meters use one copy. */
async function loadEmbedded(): Promise<TokenizerParts> {
  sharedEmbedded ??= native.Tokenizer.embedded().catch(throwNative)
  return { native: await sharedEmbedded, templates: {}, templateVariables: {} }
}

async function loadNamed(source: TokenizerSource): Promise<TokenizerParts> {
  const { loadSource } = await import('./source.ts')
  try {
    return await loadSource(source)
  } catch (error) {
    const name = typeof source === 'string' ? source : source.ranks
    const reason = fromNative(error).message
    throw new CachemeterError('invalid_tokenizer', `tokenizer ${JSON.stringify(name)}: ${reason}`, { cause: error })
  }
}

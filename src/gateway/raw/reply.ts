// Replies of the endpoints that take no conversation. Each is read as a chat reply, so that one reader counts them all.
import type { RawEndpoint } from '../../billing/receipt.ts'
import { CachemeterError } from '../../errors.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import { chatUsage } from '../../protocols/chat/usage.ts'
import { errorJson } from '../../protocols/errors.ts'
import { type Delta, parseJson, type Reply, type ReplyContext, type ReplyWriter } from '../../protocols/reply.ts'
import type { Codec } from '../../relay/translation.ts'
import { engineError, isEngineError } from '../../upstream/reply/error.ts'
import { ReplyReader } from '../../upstream/reply/reader.ts'

export function rawCodec(endpoint: RawEndpoint, context: ReplyContext): Codec {
  const { conversation } = context
  const reader = new RawReader(conversation, { keepsLogprobs: conversation.body.value.stream !== true })
  reader.endpoint = endpoint
  return { reader, writer: new RawWriter(context, reader) }
}

const objectsIn = (list: unknown): JsonObject[] => (Array.isArray(list) ? list.filter(isObject) : [])

class RawReader extends ReplyReader {
  endpoint: RawEndpoint = 'completions'
  /** The embeddings, or the ranked documents. */
  results: JsonObject[] = []

  override read(json: string): Delta[] {
    const parsed = parseJson(json)
    // SGLang's ranks, and llama.cpp's several choices, come as a bare list.
    const parts = objectsIn(Array.isArray(parsed) ? parsed : [parsed])
    const failure = parts.find(isEngineError)
    if (failure) throw engineError(failure)
    if (parts.length === 0) return super.read(json)
    if (this.endpoint === 'completions') return parts.flatMap((part) => super.read(JSON.stringify(asChat(part))))

    const { data, results, usage } = parts[0] as JsonObject
    this.results = Array.isArray(parsed) ? parts : objectsIn(results ?? data)
    if (this.results.length === 0) throw new CachemeterError('upstream_error', 'the engine sent no reply')
    const each = this.results.reduce((sum, { meta_info }) => sum + Number(Object(meta_info).prompt_tokens), 0)
    const input = isObject(usage) ? (usage.prompt_tokens ?? usage.total_tokens) : each
    const choices = [{ message: {}, finish_reason: 'stop' }]
    return super.read(JSON.stringify({ choices, usage: { prompt_tokens: input, completion_tokens: 0 } }))
  }
}

/** A choice's log probabilities travel whole, as its one entry. */
function asChat(chunk: JsonObject): JsonObject {
  const choices = objectsIn(chunk.choices).map(({ index, text, finish_reason, logprobs }) => {
    return { index, finish_reason, delta: { content: text }, logprobs: logprobs && { content: [logprobs] } }
  })
  return { ...chunk, choices }
}

/** It writes only what it knows, since an engine's own fields may show what other tenants have cached. */
class RawWriter implements ReplyWriter {
  readonly #context: ReplyContext
  readonly #reader: RawReader

  constructor(context: ReplyContext, reader: RawReader) {
    this.#context = context
    this.#reader = reader
  }

  whole({ choices }: Reply, tokens: TokenCounts): string {
    const { endpoint, results } = this.#reader
    const { id, conversation } = this.#context
    const { model } = conversation
    const usage = { prompt_tokens: tokens.input, total_tokens: tokens.input }
    if (endpoint === 'embeddings') {
      const data = results.map(({ index, embedding }) => ({ object: 'embedding', index, embedding }))
      return JSON.stringify({ object: 'list', data, model, usage })
    }
    if (endpoint === 'rerank') {
      const ranked = results.map(({ index, score, relevance_score = score, document }) => {
        return {
          index,
          relevance_score,
          document: typeof document === 'string' ? { text: document } : (document ?? undefined),
        }
      })
      return JSON.stringify({ id, model, results: ranked, usage })
    }
    const listed = choices
      .toSorted((a, b) => a.index - b.index)
      .map(({ index, text, logprobs, finish }) => {
        return { index, text, logprobs: logprobs[0] ?? null, finish_reason: finish ?? 'stop' }
      })
    return this.#completion(listed, chatUsage(tokens))
  }

  keepAlive(): string {
    return this.#event(0, '')
  }

  start(): string {
    return ''
  }

  shows({ text }: Delta): boolean {
    return text !== ''
  }

  delta({ choice, text, logprobs }: Delta): string {
    return text === '' && logprobs.length === 0 ? '' : this.#event(choice.index, text, logprobs[0])
  }

  splice(): undefined {}

  end({ choices }: Reply, tokens: TokenCounts): string {
    const { stream_options: options } = this.#context.conversation.body.value
    const finishes = choices.map(({ index, finish = 'stop' }) => this.#event(index, '', null, finish)).join('')
    const usage =
      isObject(options) && options.include_usage === true ? `data: ${this.#completion([], chatUsage(tokens))}\n\n` : ''
    return `${finishes}${usage}data: [DONE]\n\n`
  }

  fail(error: CachemeterError): string {
    return `data: ${errorJson('chat', error)}\n\n`
  }

  #event(index: number, text: string, logprobs: unknown = null, finish: string | null = null): string {
    return `data: ${this.#completion([{ index, text, logprobs, finish_reason: finish }])}\n\n`
  }

  #completion(choices: object[], usage?: object): string {
    const { id, created, conversation } = this.#context
    return JSON.stringify({
      id: `cmpl-${id}`,
      object: 'text_completion',
      created,
      model: conversation.model,
      choices,
      usage,
    })
  }
}

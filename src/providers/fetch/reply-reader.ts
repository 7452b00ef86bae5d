import { createParser, type EventSourceParser } from 'eventsource-parser'
import { isObject, type JsonObject } from '../../prompt/json.ts'
import { MAX_BODY_BYTES } from '../../prompt/limits.ts'

/** What a reply said of its cost. */
export interface ReplySummary {
  /** The provider's own, in its own shape. */
  usage: JsonObject | null
  /** Whether `usage` is the last word, and not the count that a stream had when it was cut. */
  final: boolean
  /** Whether the provider reported an error before any output or usage, so that there is nothing to bill. */
  failed: boolean
  /** The start of the output, and the length of all of it, to count where the provider did not. */
  outputSample: string
  outputLength: number
}

const SAMPLE_LENGTH = 1 << 16
const TEXT_FIELDS = ['content', 'text', 'thinking', 'reasoning_content', 'reasoning', 'refusal', 'partial_json']

/** Finds the usage in a reply of any endpoint, plain or streamed, as its bytes go by. A stream is not kept. */
export class ReplyReader {
  /** How much text it holds on to. */
  held = 0
  readonly #summary: ReplySummary = { usage: null, final: false, failed: false, outputSample: '', outputLength: 0 }
  readonly #decoder = new TextDecoder()
  #plain: string | undefined
  #events: EventSourceParser | undefined

  feed(bytes: Uint8Array): void {
    const text = this.#decoder.decode(bytes, { stream: true })
    this.held += text.length
    // The first character decides, since some providers send a stream without its content type.
    if (this.#plain === undefined && !this.#events) {
      const first = /\S/.exec(text)?.[0]
      if (first === '{') this.#plain = ''
      else if (first) this.#events = this.#eventParser()
    }
    if (this.#plain !== undefined) this.#plain += text
    else this.#events?.feed(text)
  }

  /** `whole` says that the reply came to its end. */
  finish(whole: boolean): ReplySummary {
    if (this.#plain !== undefined) this.#readJson(this.#plain, (reply) => this.#readPlain(reply))
    // A last event may lack the blank line after it.
    else if (whole) this.#events?.feed('\n\n')
    this.#plain = undefined
    const { usage, outputLength, failed } = this.#summary
    return { ...this.#summary, failed: failed && !usage && outputLength === 0 }
  }

  #eventParser(): EventSourceParser {
    const release = (): void => {
      this.held = 0
    }
    return createParser({
      maxBufferSize: MAX_BODY_BYTES,
      onComment: release,
      onEvent: ({ data }) => {
        release()
        if (data === '[DONE]') this.#summary.final = this.#summary.usage !== null
        else this.#readJson(data, (event) => this.#readEvent(event))
      },
    })
  }

  #readJson(text: string, read: (value: JsonObject) => void): void {
    let value: unknown
    try {
      value = JSON.parse(text)
    } catch {
      // A cut reply, or an event that is not JSON: the receipt says `estimated` if the usage was in it.
      return
    }
    if (isObject(value)) read(value)
  }

  #readPlain(reply: JsonObject): void {
    this.#summary.failed = reply.error != null
    this.#takeUsage(reply.usage, true)
    for (const choice of objectsIn(reply.choices)) this.#readOutput(choice.message)
    for (const item of [reply, ...objectsIn(reply.output)])
      for (const block of objectsIn(item.content)) this.#readOutput(block)
  }

  #readEvent(event: JsonObject): void {
    const { type, message, response } = event
    if (event.error != null || type === 'error' || type === 'response.failed') this.#summary.failed = true
    if (isObject(response)) this.#takeUsage(response.usage, true)
    else if (type === 'message_start' && isObject(message)) this.#takeUsage(message.usage, false)
    else {
      const choices = objectsIn(event.choices)
      // Some engines send running totals with every chunk.
      const ended = choices.every((choice) => choice.finish_reason != null)
      this.#takeUsage(event.usage, ended)
      for (const choice of choices) this.#readOutput(choice.delta)
    }
    if (typeof event.delta !== 'string') this.#readOutput(event.delta)
    else if (type !== 'response.audio.delta') this.#addOutput(event.delta)
  }

  /** A later count replaces an earlier one, and a null leaves it, as in Anthropic's SDK. */
  #takeUsage(usage: unknown, final: boolean): void {
    if (!isObject(usage)) return
    const known = Object.entries(usage).filter(([, value]) => value != null)
    this.#summary.usage = { ...usage, ...this.#summary.usage, ...Object.fromEntries(known) }
    this.#summary.final = final
  }

  #readOutput(piece: unknown): void {
    if (!isObject(piece)) return
    this.#addOutput(TEXT_FIELDS.map((field) => piece[field]).find((text) => text && typeof text === 'string'))
    for (const call of objectsIn(piece.tool_calls))
      if (isObject(call.function)) this.#addOutput(call.function.arguments)
  }

  #addOutput(text: unknown): void {
    if (typeof text !== 'string') return
    const summary = this.#summary
    summary.outputSample += text.slice(0, SAMPLE_LENGTH - summary.outputSample.length)
    summary.outputLength += text.length
  }
}

function objectsIn(list: unknown): JsonObject[] {
  return Array.isArray(list) ? list.filter(isObject) : []
}

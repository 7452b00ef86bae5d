import { createParser, type EventSourceParser } from 'eventsource-parser'
import { MAX_BODY_BYTES } from '../../json/limits.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import { nameIn, objectsIn } from '../../protocols/usage/fields.ts'
import { isUsage } from '../../protocols/usage/read.ts'
import { servedIn, usageIn } from '../../protocols/usage/reply.ts'
import { EventFrames } from './event-frames.ts'

/** What a reply said of its cost. */
export interface ReplySummary {
  /** The provider's own, in its own shape. */
  usage: JsonObject | null
  /** What served the call. */
  response: { model?: string; service_tier?: string }
  id: string | undefined
  /** Whether this is a background response that goes on after the reply, and has no usage yet. */
  pending: boolean
  /** Whether `usage` is the last word, and not the count that a stream had when it was cut. */
  final: boolean
  /** Whether the provider reported an error before any output or usage, so that there is nothing to bill. */
  failed: boolean
  /** The start of the output, and the length of all of it, to count where the provider did not. */
  outputSample: string
  outputLength: number
}

const SAMPLE_LENGTH = 1 << 16
/** Llama on Bedrock has its counts beside its text. */
const COUNT_KEY = /_count$/
const TEXT_FIELDS = ['content', 'text', 'thinking', 'reasoning_content', 'reasoning', 'refusal', 'partial_json']

/** Finds the usage in a reply of any endpoint, plain or streamed, as its bytes go by. A stream is not kept. */
export class ReplyUsageReader {
  /** How much text it holds on to. */
  held = 0
  readonly #summary: ReplySummary = {
    usage: null,
    response: {},
    id: undefined,
    pending: false,
    final: false,
    failed: false,
    outputSample: '',
    outputLength: 0,
  }
  readonly #decoder = new TextDecoder()
  #plain: string | undefined
  #events: EventSourceParser | undefined
  #frames: EventFrames | undefined

  feed(bytes: Uint8Array): void {
    // No text opens with a zero byte, and the length of a frame does.
    if (this.held === 0 && !this.#events && bytes[0] === 0) this.#frames ??= new EventFrames()
    if (this.#frames) {
      this.#frames.feed(bytes, (payload) => this.#readJson(payload, (event) => this.#readFrame(event)))
      this.held = this.#frames.held
      return
    }
    const text = this.#decoder.decode(bytes, { stream: true })
    this.held += text.length
    // The first character decides, since some providers send a stream without its content type.
    if (this.#plain === undefined && !this.#events) {
      const first = /\S/.exec(text)?.[0]
      if (first === '{' || first === '[') this.#plain = ''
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
    // Gemini streams an array unless it is asked for events.
    else for (const event of objectsIn(value)) this.#readEvent(event)
  }

  #readPlain(reply: JsonObject): void {
    this.#summary.failed = reply.error != null
    this.#take(reply, true)
    for (const choice of objectsIn(reply.choices)) this.#readOutput(choice.message)
    for (const item of [reply, ...objectsIn(reply.output)])
      for (const block of objectsIn(item.content)) this.#readOutput(block)
  }

  /** InvokeModel wraps the model's own events, and Converse has its own. An exception is a frame with only a message. */
  #readFrame(frame: JsonObject): void {
    if (typeof frame.message === 'string') this.#summary.failed = true
    if (typeof frame.bytes !== 'string') this.#readEvent(frame)
    else this.#readJson(Buffer.from(frame.bytes, 'base64').toString(), (event) => this.#readEvent(event))
  }

  #readEvent(event: JsonObject): void {
    const { type, message, response = event.interaction, 'amazon-bedrock-invocationMetrics': metrics } = event
    if (event.error != null || type === 'error' || type === 'response.failed') this.#summary.failed = true
    if (isObject(response)) this.#take(response, true)
    else if (type === 'message_start' && isObject(message)) this.#take(message, false)
    else {
      const choices = objectsIn(event.choices ?? event.candidates)
      // Some engines send running totals with every chunk.
      const ended = choices.every((choice) => (choice.finish_reason ?? choice.finishReason) != null)
      this.#take(event, ended)
      for (const { delta, content } of choices) {
        for (const piece of isObject(content) ? objectsIn(content.parts) : [delta]) this.#readOutput(piece)
      }
    }
    // Bedrock's own count closes every model's stream. Only Claude's usage says more.
    if (isObject(metrics) && this.#summary.usage?.input_tokens == null)
      Object.assign(this.#summary, { usage: metrics, final: true })
    if (typeof event.delta !== 'string') this.#readOutput(event.delta)
    else if (type !== 'response.audio.delta') this.#addOutput(event.delta)
  }

  #take(reply: JsonObject, final: boolean): void {
    const summary = this.#summary
    const { model, tier } = servedIn(reply)
    if (model) summary.response.model = model
    if (tier) summary.response.service_tier = tier
    summary.id = nameIn(reply.id ?? reply.responseId) ?? summary.id
    const bare = isUsage(reply) ? Object.entries(reply).filter(([key]) => COUNT_KEY.test(key)) : []
    this.#takeUsage(usageIn(reply) ?? (bare.length > 0 ? Object.fromEntries(bare) : undefined), final)
    if (reply.object === 'response' || reply.background === true) {
      summary.pending = reply.status === 'queued' || (reply.background === true && reply.status === 'in_progress')
    }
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

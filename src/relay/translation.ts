import { CachemeterError } from '../errors.ts'
import type { TokenCounts } from '../prompt/counts.ts'
import { ChatWriter } from '../protocols/chat/write.ts'
import { isWarmUp } from '../protocols/engine-fields.ts'
import { MessagesWriter } from '../protocols/messages/write.ts'
import {
  type Delta,
  emptyChoice,
  type Reply,
  type ReplyContext,
  type ReplyWriter,
  type Splice,
} from '../protocols/reply.ts'
import { ResponsesWriter } from '../protocols/responses/write.ts'
import { ReplyReader } from '../upstream/reply/reader.ts'
import { StreamReader, type StreamSink } from '../upstream/reply/stream-reader.ts'

const WRITERS = { chat: ChatWriter, responses: ResponsesWriter, messages: MessagesWriter }
const utf8 = new TextDecoder()

/** Takes the place of the conversation's own reader and writer. */
export interface Codec {
  readonly reader: ReplyReader
  readonly writer: ReplyWriter
}

/** Turns an engine's bytes into the client's events, with no wait. Either form of reply serves either form of request. */
export class Translation implements StreamSink {
  readonly writer: ReplyWriter
  /** Whether the client asked for a stream. */
  readonly streams: boolean
  /** Whether a stream has output to show. Until `start`, it is held. */
  hasOutput = false
  readonly #reader: ReplyReader
  readonly #warmUp: boolean
  #events: StreamReader | undefined
  #wholeReply: Uint8Array[] = []
  #held: Delta[] | undefined = []
  #written = ''

  constructor(context: ReplyContext, codec?: Codec) {
    const { conversation } = context
    this.streams = conversation.body.value.stream === true
    this.#reader = codec?.reader ?? new ReplyReader(conversation, { keepsLogprobs: !this.streams })
    this.writer = codec?.writer ?? new WRITERS[conversation.endpoint](context)
    this.#warmUp = isWarmUp(conversation)
  }

  /** All that the engine has sent so far. */
  get reader(): ReplyReader {
    this.#events?.catchUp()
    return this.#reader
  }

  /** Whether the engine has said that its stream is over. */
  get done(): boolean {
    return this.#events?.done === true
  }

  expect(contentType: string): void {
    const isStream = contentType.includes('event-stream') || (this.streams && !contentType.includes('json'))
    if (isStream) this.#events = new StreamReader(this.#reader, this)
  }

  /** If it throws, the events from before the failure are still there to `take`. */
  push(bytes: Uint8Array): void {
    if (this.#events) this.#events.feed(bytes)
    else this.#wholeReply.push(bytes)
  }

  /** Reads what is left at the end of the body, or where it `broke`, and throws unless that makes a whole reply. */
  close(broke: unknown): void {
    if (!this.#events) {
      if (broke) throw broke
      const chunks = this.#wholeReply.splice(0)
      const text = utf8.decode(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks))
      const deltas = this.reader.read(text)
      this.reader.checkWhole()
      for (const delta of deltas) this.add(delta)
      return
    }
    if (!this.done) this.#events.flush()
    // Some engines never send `[DONE]`, and a connection may break with only the usage still to come.
    if (!this.done && !this.reader.finished) {
      throw broke ?? new CachemeterError('upstream_error', 'the engine closed the stream before its reply was finished')
    }
    this.reader.checkWhole()
  }

  /** Writes a stream's opening and all that was held. */
  start(known: Partial<TokenCounts>): void {
    const held = this.#held ?? []
    this.#held = undefined
    this.#written = this.writer.start(this.reader, known)
    for (const delta of held) this.add(delta)
  }

  /** The events since the last call. */
  take(): string {
    const events = this.#written
    this.#written = ''
    return events
  }

  /** The last events of a stream, or the whole of a plain reply. */
  finish(tokens: TokenCounts): string {
    const reply: Reply = this.#warmUp
      ? { choices: [{ ...emptyChoice(0), finish: 'length' }], extras: undefined }
      : this.reader
    return this.streams ? this.writer.end(reply, tokens) : this.writer.whole(reply, tokens)
  }

  spliceFor(delta: Delta): Splice | undefined {
    return this.#held || this.#warmUp ? undefined : this.writer.splice(delta)
  }

  addEvent(event: string): void {
    this.#written += event
  }

  add(delta: Delta): void {
    if (!this.streams || this.#warmUp) return
    if (!this.#held) {
      this.#written += this.writer.delta(delta)
      return
    }
    const shown = this.writer.shows(delta)
    if (shown || delta.extras || delta.logprobs.length > 0) this.#held.push(delta)
    this.hasOutput ||= shown
  }
}

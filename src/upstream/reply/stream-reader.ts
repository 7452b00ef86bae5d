import { StringDecoder } from 'node:string_decoder'
import { createParser, type EventSourceParser } from 'eventsource-parser'
import { CachemeterError } from '../../errors.ts'
import { MAX_BODY_BYTES } from '../../json/limits.ts'
import { type Delta, parseJson, type Splice } from '../../protocols/reply.ts'
import { engineError } from './error.ts'
import { type EventShape, shapeOf } from './event-shape.ts'
import type { ReplyReader } from './reader.ts'

/** What is done with a stream's events. */
export interface StreamSink {
  add(delta: Delta): void
  /** How to write more text like that of the delta which was just added, if that can be done without parsing it. */
  spliceFor(delta: Delta): Splice | undefined
  addEvent(event: string): void
}

const EVENT_END = '\n\n'
/** Unread text is a chain of short strings, each of which holds on to its whole event. */
const MAX_UNREAD = 128
/** After this many parsed events in a row, only one event in `RELEARN_EVERY` is tried. */
const MAX_UNMATCHED = 8
const RELEARN_EVERY = 16

/** Reads an engine's event stream from bytes that may be cut anywhere. It throws at the first failure. */
export class StreamReader {
  /** Whether `[DONE]` has come. */
  done = false
  readonly #reader: ReplyReader
  readonly #sink: StreamSink
  readonly #parser: EventSourceParser
  readonly #decoder = new StringDecoder()
  #begun = false
  #cut = false
  #betweenEvents = false
  #shape: EventShape | undefined
  #splice: Splice | undefined
  #unmatched = 0
  /** The events that were spliced and not yet read: how many, their text, and the last, which has the running usage. */
  #unread = 0
  #unreadText = ''
  #lastEvent = ''

  constructor(reader: ReplyReader, sink: StreamSink) {
    this.#reader = reader
    this.#sink = sink
    this.#parser = createParser({
      maxBufferSize: MAX_BODY_BYTES,
      onEvent: ({ event, data }) => this.#read(event, data),
      onError: ({ type, field, value = '' }) => {
        // llama.cpp has sent errors in a field of that name, which a standard parser skips.
        if (field === 'error') this.#read(field, value)
        else if (type === 'max-buffer-size-exceeded') {
          throw new CachemeterError('upstream_error', 'the engine sent an event of more than 32 MiB')
        }
      },
    })
  }

  feed(bytes: Uint8Array): void {
    const text = this.#decoder.write(bytes as Buffer)
    for (let at = 0; at < text.length; ) {
      const pattern = this.#betweenEvents ? this.#shape?.pattern : undefined
      if (pattern) pattern.lastIndex = at
      const match = pattern?.exec(text)
      if (!match) {
        at = this.#parse(text, at)
        continue
      }
      const escaped = match[1] as string
      this.#lastEvent = match[0]
      this.#unreadText += escaped
      at += match[0].length
      this.#sink.addEvent((this.#splice as Splice).event(escaped))
      if (++this.#unread === MAX_UNREAD) this.catchUp()
    }
  }

  /** Reads the spliced events, as one. Until then the reader and the writer know nothing of them. */
  catchUp(): void {
    if (this.#unread === 0) return
    const chunk = JSON.parse(this.#lastEvent.slice('data: '.length))
    const text: string = JSON.parse(`"${this.#unreadText}"`)
    this.#shape?.setText(chunk, text)
    this.#reader.readRun(chunk, this.#unread)
    this.#splice?.absorb(text)
    this.#unread = this.#unmatched = 0
    this.#unreadText = ''
  }

  /** Reads a last event that lacks its blank line. One that was cut short is dropped. */
  flush(): void {
    this.#cut = true
    this.#parse(EVENT_END, 0)
  }

  /** Parses up to the end of the next event, and says where that is. */
  #parse(text: string, from: number): number {
    this.catchUp()
    const start = !this.#begun && text.startsWith('\ufeff') ? 1 : from
    const end = text.indexOf(EVENT_END, start)
    const next = end < 0 ? text.length : end + EVENT_END.length
    this.#begun = true
    this.#betweenEvents = end >= 0
    this.#parser.feed(text.slice(start, next))
    return next
  }

  #read(event: string | undefined, data: string): void {
    this.#shape = undefined
    if (this.done) return
    if (event === 'error') throw engineError(parseJson(data) ?? data)
    if (data.startsWith('[DONE]')) this.done = true
    if (this.done || event === 'ping' || data === '' || (this.#cut && parseJson(data) === undefined)) return
    const deltas = this.#reader.read(data)
    for (const delta of deltas) this.#sink.add(delta)
    const [delta] = deltas
    if (!delta || !this.#reader.hasOneChoice) return
    if (this.#unmatched++ >= MAX_UNMATCHED && this.#unmatched % RELEARN_EVERY !== 0) return
    this.#splice = this.#sink.spliceFor(delta)
    if (this.#splice) this.#shape = shapeOf(data, delta)
  }
}

import { createParser, type EventSourceParser } from 'eventsource-parser'
import { CachemeterError } from '../../errors.ts'
import { MAX_BODY_BYTES } from '../../json/limits.ts'
import { type Delta, parseJson } from '../../protocols/reply.ts'
import { engineError } from './error.ts'
import type { ReplyReader } from './reader.ts'

const STREAMING = { stream: true }

/** Reads an engine's event stream from bytes that may be cut anywhere. */
export class StreamReader {
  /** Whether `[DONE]` has come. */
  done = false
  /** Why the stream failed. The deltas that came before it are still given. */
  failure: unknown
  readonly #reader: ReplyReader
  readonly #parser: EventSourceParser
  readonly #decoder = new TextDecoder()
  #deltas: Delta[] = []
  #cut = false

  constructor(reader: ReplyReader) {
    this.#reader = reader
    this.#parser = createParser({
      maxBufferSize: MAX_BODY_BYTES,
      onEvent: ({ event, data }) => this.#read(event, data),
      onError: ({ type, field, value = '' }) => {
        // llama.cpp has sent errors in a field of that name, which a standard parser skips.
        if (field === 'error') this.#read(field, value)
        else if (type === 'max-buffer-size-exceeded') {
          this.failure ??= new CachemeterError('upstream_error', 'the engine sent an event of more than 32 MiB')
        }
      },
    })
  }

  feed(bytes: Uint8Array): Delta[] {
    return this.#parse(this.#decoder.decode(bytes, STREAMING))
  }

  /** Reads a last event that lacks its blank line. One that was cut short is dropped. */
  flush(): Delta[] {
    this.#cut = true
    return this.#parse('\n\n')
  }

  #parse(text: string): Delta[] {
    this.#deltas = []
    this.#parser.feed(text)
    return this.#deltas
  }

  #read(event: string | undefined, data: string): void {
    if (this.done || this.failure) return
    try {
      if (event === 'error') throw engineError(parseJson(data) ?? data)
      if (data.startsWith('[DONE]')) this.done = true
      else if (event === 'ping' || data === '' || (this.#cut && parseJson(data) === undefined)) return
      else for (const delta of this.#reader.read(data)) this.#deltas.push(delta)
    } catch (error) {
      this.failure = error
    }
  }
}

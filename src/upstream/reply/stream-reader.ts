import { createParser, type EventSourceParser } from 'eventsource-parser'
import { CachemeterError } from '../../errors.ts'
import { MAX_BODY_BYTES } from '../../json/limits.ts'
import { type Delta, parseJson } from '../../protocols/reply.ts'
import { engineError } from './error.ts'
import type { ReplyReader } from './reader.ts'

const STREAMING = { stream: true }

/** Reads an engine's event stream from bytes that may be cut anywhere. It throws at the first failure. */
export class StreamReader {
  /** Whether `[DONE]` has come. */
  done = false
  readonly #onDelta: (delta: Delta) => void
  readonly #reader: ReplyReader
  readonly #parser: EventSourceParser
  readonly #decoder = new TextDecoder()
  #cut = false

  constructor(reader: ReplyReader, onDelta: (delta: Delta) => void) {
    this.#onDelta = onDelta
    this.#reader = reader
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
    this.#parser.feed(this.#decoder.decode(bytes, STREAMING))
  }

  /** Reads a last event that lacks its blank line. One that was cut short is dropped. */
  flush(): void {
    this.#cut = true
    this.#parser.feed('\n\n')
  }

  #read(event: string | undefined, data: string): void {
    if (this.done) return
    if (event === 'error') throw engineError(parseJson(data) ?? data)
    if (data.startsWith('[DONE]')) this.done = true
    else if (event === 'ping' || data === '' || (this.#cut && parseJson(data) === undefined)) return
    else for (const delta of this.#reader.read(data)) this.#onDelta(delta)
  }
}

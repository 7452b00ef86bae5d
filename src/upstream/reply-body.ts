import { clientLeft } from './transport.ts'

/** An engine's reply whose headers have come. */
export interface UpstreamReply {
  readonly statusCode: number
  readonly headers: Readonly<Record<string, string | string[] | undefined>>
  readonly body: ReplyBody
}

export interface BodySink {
  data(bytes: Uint8Array): void
  /** `broke` is the error, where the body was cut short. */
  close(broke: unknown): void
}

/** The connection that a body comes over. */
export interface BodySource {
  pause(): void
  resume(): void
  abort(error: Error): void
}

const PAUSE_AT_BYTES = 64 * 1024
/** An error's body is read no further. */
const PEEK_BYTES = 1024 * 1024
const DISCARD_MS = 1000
const utf8 = new TextDecoder()

/** Hands an engine's bytes to a sink as they arrive, with no promise between. It holds them only while that is paused. */
export class ReplyBody {
  /** Whether the source has given all that it will. */
  ended = false
  /** Its bytes so far, by which a busy engine is told from a hung one. */
  received = 0
  readonly #source: BodySource
  #sink: BodySink | undefined
  #flowing = false
  #chunks: Uint8Array[] = []
  #bytes = 0
  #broke: unknown
  #peeking: (() => void) | undefined
  #discarding: NodeJS.Timeout | undefined

  constructor(source: BodySource) {
    this.#source = source
  }

  /** A `borrowed` chunk is copied if it has to wait. */
  push(chunk: Uint8Array, borrowed = false): void {
    this.received += chunk.length
    if (this.#flowing) return void this.#sink?.data(chunk)
    if (this.ended) return
    this.#chunks.push(borrowed ? Buffer.from(chunk) : chunk)
    this.#bytes += chunk.length
    if (this.#bytes < (this.#peeking ? PEEK_BYTES : PAUSE_AT_BYTES)) return
    this.#source.pause()
    this.#peeking?.()
  }

  end(broke: unknown): void {
    if (this.ended) return
    this.ended = true
    this.#broke = broke
    clearTimeout(this.#discarding)
    this.#peeking?.()
    if (this.#flowing) this.#closeSink()
  }

  pipe(sink: BodySink): void {
    this.#sink = sink
    this.resume()
  }

  pause(): void {
    this.#flowing = false
  }

  /** What came before a failure is given first. */
  resume(): void {
    if (this.#flowing) return
    this.#flowing = true
    const [chunks, bytes] = [this.#chunks, this.#bytes]
    this.#chunks = []
    this.#bytes = 0
    if (bytes > 0) this.#sink?.data(chunks.length === 1 ? (chunks[0] as Uint8Array) : Buffer.concat(chunks, bytes))
    if (this.ended) this.#closeSink()
    else if (bytes >= PAUSE_AT_BYTES) this.#source.resume()
  }

  /** The body of an error as text, which is left to be read again. */
  async peek(): Promise<string> {
    if (!this.ended && this.#bytes < PEEK_BYTES) {
      await new Promise<void>((resolve) => {
        this.#peeking = resolve
        this.#source.resume()
      })
    }
    return utf8.decode(Buffer.concat(this.#chunks))
  }

  /** Reads past the end of the reply to the end of the body, so that its connection can be used again. */
  discard(): void {
    this.#sink = undefined
    this.resume()
    if (!this.ended) this.#discarding ??= setTimeout(() => this.#abort(), DISCARD_MS).unref()
  }

  /** Closes the connection of an unfinished reply, which stops the engine. */
  destroy(): void {
    this.#sink = undefined
    if (!this.#discarding) this.#abort()
  }

  #abort(): void {
    if (this.ended) return
    const error = clientLeft()
    this.end(error)
    this.#source.abort(error)
  }

  #closeSink(): void {
    const sink = this.#sink
    this.#sink = undefined
    sink?.close(this.#broke)
  }
}

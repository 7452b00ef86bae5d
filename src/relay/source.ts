/** The result of undici's `request`, or the same with a body that has been read. */
export interface RawEngineReply {
  readonly statusCode: number
  readonly headers: Readonly<Record<string, string | string[] | undefined>>
  readonly body: Uint8Array | (AsyncIterable<Uint8Array> & { destroy(): unknown })
}

/** An engine's HTTP reply, from `fetch` or from undici's `request`. */
export type EngineReply = Response | RawEngineReply

/** Either kind of reply behind one face. */
export interface Source {
  readonly status: number
  header(name: string): string | undefined
  text(): string | Promise<string>
  read(): Promise<{ done?: boolean | undefined; value?: Uint8Array | undefined }>
  /** Closes the connection, which stops the engine. A waiting `read` ends or rejects. */
  cancel(): void
}

const utf8 = new TextDecoder()
export const ignore = (): void => {}

export function sourceOf(reply: EngineReply): Source {
  return 'statusCode' in reply ? new RawSource(reply) : new FetchSource(reply)
}

abstract class ReadSource {
  abstract read(): ReturnType<Source['read']>

  async readText(): Promise<string> {
    const chunks: Uint8Array[] = []
    for (let next = await this.read(); next.value; next = await this.read()) chunks.push(next.value)
    return utf8.decode(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks))
  }
}

class FetchSource extends ReadSource implements Source {
  readonly status: number
  readonly #headers: Headers
  readonly #reader: ReadableStreamDefaultReader<Uint8Array> | undefined

  constructor({ status, headers, body }: Response) {
    super()
    this.status = status
    this.#headers = headers
    this.#reader = body?.getReader()
  }

  header(name: string): string | undefined {
    return this.#headers.get(name) ?? undefined
  }

  text(): Promise<string> {
    return this.readText()
  }

  read(): ReturnType<Source['read']> {
    return this.#reader?.read() ?? Promise.resolve({ done: true })
  }

  cancel(): void {
    this.#reader?.cancel().catch(ignore)
  }
}

class RawSource extends ReadSource implements Source {
  readonly status: number
  readonly #reply: RawEngineReply
  #chunks: AsyncIterator<Uint8Array> | Iterator<Uint8Array> | undefined

  constructor(reply: RawEngineReply) {
    super()
    this.status = reply.statusCode
    this.#reply = reply
  }

  header(name: string): string | undefined {
    return this.#reply.headers[name]?.toString()
  }

  /** undici's own `text` is several times cheaper than iterating its stream. */
  text(): string | Promise<string> {
    const { body } = this.#reply
    if (body instanceof Uint8Array) return utf8.decode(body)
    return 'text' in body && typeof body.text === 'function' ? body.text() : this.readText()
  }

  async read(): ReturnType<Source['read']> {
    const { body } = this.#reply
    this.#chunks ??= body instanceof Uint8Array ? [body].values() : body[Symbol.asyncIterator]()
    return this.#chunks.next()
  }

  cancel(): void {
    const { body } = this.#reply
    if (body instanceof Uint8Array) return
    // undici destroys an unfinished body with an error, which ends the process if nothing listens.
    if ('on' in body && typeof body.on === 'function') body.on('error', ignore)
    body.destroy()
  }
}

const DRAIN_MS = 1000

/** Reads past `[DONE]` to the end of the body, so that its connection can be used again. */
export async function drain(source: Source): Promise<void> {
  const timer = setTimeout(() => source.cancel(), DRAIN_MS).unref()
  try {
    while ((await source.read()).value);
  } catch {
    // The reply was complete, so only the connection is lost.
  }
  clearTimeout(timer)
}

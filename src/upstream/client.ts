import type { Readable } from 'node:stream'
import type { Dispatcher } from 'undici'
import { MAX_BODY_BYTES } from '../json/limits.ts'
import { parseJson } from '../protocols/reply.ts'
import type { UpstreamReply } from './reply-body.ts'
import { ReplyHandler, type Requester } from './reply-handler.ts'

export interface Answer {
  readonly status: number
  readonly text: string
  /** Undefined if the text is not JSON. */
  readonly value: unknown
}

export interface ClientOptions {
  /** Keeps a pool of connections to each origin. */
  readonly dispatcher: Dispatcher
  readonly apiKey: string | undefined
  /** The longest that the engine may stay silent in a call. */
  readonly timeoutMs: number
}

/** Where on a replica a call goes. */
export interface Target {
  /** Under the base URL. If omitted, `/chat/completions`. */
  readonly path?: string | undefined
  /** Names and values in turn. */
  readonly headers?: readonly string[] | undefined
}

/** For lists and counts, which involve no generation. */
const QUESTION_TIMEOUT_MS = 10_000
/** Shorter pieces of a body are joined, since copying this much costs less than a write. */
const MIN_WRITE_BYTES = 32 * 1024

/** The HTTP side of one replica. No header of the caller's is sent on. */
export class EngineClient {
  readonly url: string
  readonly origin: string
  /** The base URL's path, and that without its `/v1`, where engines have routes of their own. Neither ends in a slash. */
  readonly base: string
  readonly root: string
  readonly #completions: string
  readonly #headers: string[]
  readonly #options: ClientOptions

  constructor(url: string, options: ClientOptions) {
    const { origin, pathname } = new URL(url)
    const { apiKey } = options
    this.url = url
    this.origin = origin
    // People also paste the whole URL of the route.
    this.base = pathname.replace(/(\/chat\/completions)?\/*$/, '')
    this.root = this.base.replace(/\/v1$/, '')
    this.#completions = `${this.base}/chat/completions`
    this.#headers = ['content-type', 'application/json', ...(apiKey ? ['authorization', `Bearer ${apiKey}`] : [])]
    this.#options = options
  }

  /** Posts a call. The promise resolves with the first bytes of its reply's body. */
  send(chunks: readonly Uint8Array[], requester: Requester, target?: Target): Promise<UpstreamReply> {
    const { dispatcher, timeoutMs } = this.#options
    const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0)
    const long = length >= MIN_WRITE_BYTES
    const headers = target?.headers ? [...this.#headers, ...target.headers] : this.#headers
    const options = {
      origin: this.origin,
      path: target?.path ? this.base + target.path : this.#completions,
      method: 'POST',
      headers: long ? [...headers, 'content-length', String(length)] : headers,
      body: long ? releasing(joinShort(chunks)) : Buffer.concat(chunks, length),
      headersTimeout: timeoutMs,
      bodyTimeout: 0,
      streamReader: undefined as ReplyHandler | undefined,
    }
    return new Promise((resolve, reject) => {
      options.streamReader = new ReplyHandler(requester, timeoutMs, resolve, reject)
      dispatcher.dispatch(options, options.streamReader)
    })
  }

  /** Gets a path, or posts JSON to it. */
  async ask(
    path: string,
    json?: string | Uint8Array,
    signal = AbortSignal.timeout(QUESTION_TIMEOUT_MS),
    more: readonly string[] = [],
  ): Promise<Answer> {
    const headers = [...this.#headers, ...more]
    const request = { origin: this.origin, path, method: json === undefined ? 'GET' : 'POST', headers }
    const { statusCode, body } = await this.#options.dispatcher.request({ ...request, body: json, signal })
    const chunks: Buffer[] = []
    let length = 0
    for await (const chunk of body) {
      length += chunk.length
      if (length > 2 * MAX_BODY_BYTES) throw new Error('its answer is longer than 64 MiB')
      chunks.push(chunk)
    }
    const text = Buffer.concat(chunks).toString()
    return { status: statusCode, text, value: parseJson(text) }
  }
}

function joinShort(chunks: readonly Uint8Array[]): Uint8Array[] {
  const runs: Uint8Array[][] = []
  for (const chunk of chunks) {
    const run = runs.at(-1)
    if (run && chunk.length < MIN_WRITE_BYTES && (run[0] as Uint8Array).length < MIN_WRITE_BYTES) run.push(chunk)
    else runs.push([chunk])
  }
  return runs.map((run) => (run.length === 1 ? (run[0] as Uint8Array) : Buffer.concat(run)))
}

/** undici holds a body until its reply ends. This one lets go of its bytes once they are written. */
function releasing(chunks: Uint8Array[]): Readable {
  // undici takes any iterable, though its types name only streams.
  return { [Symbol.iterator]: () => chunks.splice(0).values() } as unknown as Readable
}

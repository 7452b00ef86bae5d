import type { Readable } from 'node:stream'
import type { Dispatcher } from 'undici'
import { CachemeterError, messageOf } from '../errors.ts'
import type { GatewayLog } from '../gateway/options.ts'
import type { UpstreamOptions } from '../gateway/settings.ts'
import type { Call } from '../meter/call.ts'
import type { Meter } from '../meter/meter.ts'
import { isObject } from '../prompt/json.ts'
import { type Delivery, type EngineReply, ReplyHandler } from './reply-handler.ts'
import { Replicas, type Sent } from './routing/replicas.ts'

export interface EngineServices {
  readonly meter: Meter
  /** Keeps a pool of connections to each origin. */
  readonly dispatcher: Dispatcher
  readonly log: GatewayLog
}

interface Address {
  readonly origin: string
  /** The base URL's path, without a slash at its end. */
  readonly base: string
  readonly completions: string
}

const DEFAULT_TIMEOUT_SECONDS = 600
/** For lists and counts, which involve no generation. */
const QUESTION_TIMEOUT_MS = 10_000
const LONG_BODY_BYTES = 32 * 1024

/** The HTTP side of one upstream, over all its replicas. No header of the caller's is sent on. */
export class Engine {
  readonly options: UpstreamOptions
  readonly replicas: Replicas
  readonly #dispatcher: Dispatcher
  readonly #addresses: Map<string, Address>
  readonly #headers: string[]
  readonly #timeoutMs: number

  constructor({ meter, dispatcher, log }: EngineServices, options: UpstreamOptions, apiKey: string | undefined) {
    this.options = options
    this.#dispatcher = dispatcher
    this.#addresses = new Map(options.urls.map((url) => [url, addressOf(url)]))
    this.#headers = ['content-type', 'application/json', ...(apiKey ? ['authorization', `Bearer ${apiKey}`] : [])]
    this.#timeoutMs = (options.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS) * 1000
    this.replicas = new Replicas(meter, options.urls, {
      probe: async (url, signal) => {
        const { statusCode, body } = await this.#ask(url, (base) => `${base}/models`, undefined, signal)
        await body.dump()
        return statusCode
      },
      onChange: (url, healthy) =>
        healthy ? log.info({ url }, 'replica is back') : log.warn({ url }, 'replica is down'),
    })
  }

  send(call: Call, body: Uint8Array, delivery: Delivery): Promise<Sent<EngineReply>> {
    const long = body.length >= LONG_BODY_BYTES
    const attempt = (url: string): Promise<EngineReply> => {
      const { origin, completions } = this.#addresses.get(url) as Address
      const options = {
        origin,
        path: completions,
        method: 'POST',
        headers: long ? [...this.#headers, 'content-length', String(body.length)] : this.#headers,
        body: long ? releasing([body]) : body,
        headersTimeout: this.#timeoutMs,
        bodyTimeout: this.#timeoutMs,
      }
      return new Promise((resolve, reject) =>
        this.#dispatcher.dispatch(options, new ReplyHandler(delivery, resolve, reject)),
      )
    }
    return this.replicas.send(call, attempt, delivery.signal)
  }

  /** Posts JSON to a replica, at a path made from its base URL's. */
  async post(pathFrom: (base: string) => string, json: string): Promise<{ status: number; value: unknown }> {
    const urls = this.replicas.usable()
    const { statusCode, body } = await this.#ask(
      urls[Math.floor(Math.random() * urls.length)] as string,
      pathFrom,
      json,
    )
    return { status: statusCode, value: await body.json().catch(() => undefined) }
  }

  /** The ids that the first replica to answer lists. */
  async listModels(): Promise<string[]> {
    try {
      return await Promise.any(this.replicas.usable().map((url) => this.#listModels(url)))
    } catch (error) {
      throw (error as AggregateError).errors[0]
    }
  }

  async #listModels(url: string): Promise<string[]> {
    try {
      const { statusCode, body } = await this.#ask(url, (base) => `${base}/models`)
      const list = await body.json().catch(() => undefined)
      if (statusCode === 401 || statusCode === 403) throw new Error(`it wants a valid key (status ${statusCode})`)
      if (statusCode === 404) throw new Error('it answered 404, and a base URL usually ends in /v1')
      if (statusCode !== 200) throw new Error(`it answered with status ${statusCode}`)
      if (!isObject(list) || !Array.isArray(list.data)) throw new Error('its answer is not a list of models')
      return list.data.map((model) => model?.id).filter((id) => typeof id === 'string' && id !== '')
    } catch (cause) {
      const reason = messageOf(cause) || (cause as NodeJS.ErrnoException).code
      throw new CachemeterError('upstream_error', `cannot list the models of ${url}: ${reason}`, { cause })
    }
  }

  #ask(
    url: string,
    pathFrom: (base: string) => string,
    body?: string,
    signal: AbortSignal = AbortSignal.timeout(QUESTION_TIMEOUT_MS),
  ): Promise<Dispatcher.ResponseData> {
    const { origin, base } = this.#addresses.get(url) as Address
    const method = body === undefined ? 'GET' : 'POST'
    return this.#dispatcher.request({ origin, path: pathFrom(base), method, headers: this.#headers, body, signal })
  }
}

/** undici holds a body until its reply ends. This one lets go of its bytes once they are written. */
function releasing(chunks: Uint8Array[]): Readable {
  // undici takes any iterable, though its types name only streams.
  return { [Symbol.iterator]: () => chunks.splice(0).values() } as unknown as Readable
}

/** People also paste the whole URL of the route. */
function addressOf(url: string): Address {
  const { origin, pathname } = new URL(url)
  const base = pathname.replace(/(\/chat\/completions)?\/*$/, '')
  return { origin, base, completions: `${base}/chat/completions` }
}

import { setImmediate as nextTurn } from 'node:timers/promises'
import { CachemeterError, messageOf } from '../../errors.ts'
import type { MeteredCall } from '../../meter/call.ts'
import { checkTenant } from '../../meter/request.ts'
import { RequestBody } from '../../prompt/body.ts'
import type { Endpoint } from '../../prompt/conversation.ts'
import { CallMeter } from './call-meter.ts'
import { credentialsIn, withoutCredentials } from './credentials.ts'
import { Allowance, Exchange } from './exchange.ts'
import { appendPrivately, logLine } from './log-file.ts'
import type { MeterFetchOptions } from './options.ts'
import type { ReplySummary } from './reply-reader.ts'

const DEFAULT_MEMORY_BYTES = 256 * 1024 * 1024
/** The rest is the meter's, and that of the earlier requests which explanations need. */
const SHARE_IN_PROGRESS = 3 / 8
const MAX_WARNINGS = 32

// The Assistants API has messages too, under a thread.
const ENDPOINT_PATH = /(?<!\/threads\/[^/]+)\/(chat\/completions|responses|messages)\/?$/

/** What is known of a call so far. */
interface Passing {
  readonly endpoint: Endpoint
  readonly url: string
  readonly tenant: string
  readonly at: number
  /** Its JSON, without credentials. */
  request?: string
  call?: MeteredCall | undefined
}

/** Runs tasks one after another, each on a turn of the event loop of its own, so that the traffic goes first. */
class Queue {
  #last: Promise<void> = Promise.resolve()
  readonly #onError: (error: unknown) => void

  constructor(onError: (error: unknown) => void) {
    this.#onError = onError
  }

  add(task: () => unknown = () => {}): Promise<void> {
    this.#last = this.#last
      .then(() => nextTurn())
      .then(task)
      .then(() => {}, this.#onError)
    return this.#last
  }
}

/** Meters and logs exchanges behind the traffic's back, in the order in which things happened. */
export class Recorder {
  readonly #options: MeterFetchOptions
  readonly #allowance: Allowance
  readonly #meter: CallMeter
  readonly #metering = new Queue((error) => this.report(error))
  readonly #logging = new Queue((error) => this.report(error))
  readonly #deliveries = new Set<Promise<unknown>>()
  readonly #warned = new Set<string>()
  #closed = false

  constructor(options: MeterFetchOptions) {
    const { maxMemoryBytes = DEFAULT_MEMORY_BYTES } = options
    this.#options = { ...options }
    this.#allowance = new Allowance(maxMemoryBytes * SHARE_IN_PROGRESS)
    this.#meter = new CallMeter(options, maxMemoryBytes * (1 - SHARE_IN_PROGRESS))
  }

  /** Undefined for a request that is no call to a model. */
  open(method: string, address: string, sentHeaders: RequestInit['headers']): Exchange | undefined {
    const url = this.#closed || method.toUpperCase() !== 'POST' ? null : URL.parse(address)
    const name = url && ENDPOINT_PATH.exec(url.pathname)?.[1]
    if (!name) return undefined
    const headers = new Headers(sentHeaders)
    const { tenant = 'default' } = this.#options
    const passing: Passing = {
      endpoint: name === 'chat/completions' ? 'chat' : (name as Endpoint),
      url: url.origin + url.pathname,
      tenant: typeof tenant === 'string' ? tenant : tenant({ url, headers }),
      at: Date.now(),
    }
    checkTenant(passing.tenant)
    const credentials = credentialsIn(headers)
    return new Exchange(
      {
        sent: (body) => void this.#metering.add(() => this.#begin(passing, body, credentials)),
        answered: () => void this.#metering.add(() => passing.call?.commit()),
        ended: (reply, release) => void this.#metering.add(() => this.#end(passing, reply, release)),
        fault: (error) => this.report(error),
      },
      this.#allowance,
    )
  }

  async #begin(passing: Passing, body: Uint8Array | string, credentials: string[]): Promise<void> {
    const request = withoutCredentials(parse(body), credentials)
    passing.request = request
    if (this.#options.onReceipt && !this.#closed) passing.call = await this.#meter.begin({ ...passing, request })
  }

  async #end(passing: Passing, reply: ReplySummary | undefined, release: () => void): Promise<void> {
    const { log, onReceipt } = this.#options
    const { call, request } = passing
    // A response that its caller keeps must not keep the request.
    passing.call = undefined
    delete passing.request
    const owed: Promise<unknown>[] = []
    try {
      if (!reply || request === undefined) return call?.abort()
      if (log)
        owed.push(this.#logging.add(() => appendPrivately(log, logLine({ ...passing, request, usage: reply.usage }))))
      if (!call) return
      const { receipt, details } = await this.#meter.settle(call, reply, (error) => this.report(error))
      owed.push(this.#deliver(() => onReceipt?.(receipt, details)))
    } finally {
      // Until then it counts, so that a slow disk or callback cannot pile calls up without bound.
      void Promise.all(owed).then(release)
    }
  }

  /** A callback that takes its time holds up no other call. */
  #deliver(callback: () => unknown): Promise<unknown> {
    const delivery = Promise.resolve()
      .then(callback)
      .catch((cause) => {
        this.report(new CachemeterError('receipt_not_delivered', `onReceipt failed: ${messageOf(cause)}`, { cause }))
      })
      .finally(() => this.#deliveries.delete(delivery))
    this.#deliveries.add(delivery)
    return delivery
  }

  /** Never throws. */
  report(fault: unknown): void {
    const error = fault instanceof Error ? fault : new Error(String(fault))
    const { onError } = this.#options
    if (!onError) this.#warn(error)
    else
      void Promise.resolve(error)
        .then(onError)
        .catch(() => this.#warn(error))
  }

  #warn({ message }: Error): void {
    if (this.#warned.has(message) || this.#warned.size >= MAX_WARNINGS) return
    this.#warned.add(message)
    process.emitWarning(`meterFetch: ${message}`, 'CachemeterWarning')
  }

  async flush(): Promise<void> {
    // The first wait lets a reply that has just been cancelled queue its last step.
    await nextTurn()
    await this.#metering.add()
    await Promise.all([this.#logging.add(), ...this.#deliveries])
  }

  async close(): Promise<void> {
    await this.flush()
    this.#closed = true
    await this.#metering.add(() => this.#meter.close())
  }
}

/** The parser's own message quotes the body, which may hold a credential. */
function parse(body: Uint8Array | string): RequestBody {
  try {
    return RequestBody.from(body)
  } catch (error) {
    if (!(error instanceof CachemeterError) || error.code !== 'invalid_json') throw error
    throw new CachemeterError('invalid_json', 'a request body is not JSON, or is compressed', { param: 'body' })
  }
}

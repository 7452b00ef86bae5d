import { setImmediate as nextTurn } from 'node:timers/promises'
import { LRUCache } from 'lru-cache'
import { CachemeterError, messageOf } from '../../errors.ts'
import { RequestBody } from '../../json/body.ts'
import { stringify } from '../../json/values.ts'
import type { MeteredCall } from '../../meter/call.ts'
import { checkTenant } from '../../meter/request.ts'
import { type CallRoute, callRoute, polledId } from '../routes.ts'
import type { CallMeter } from './call-meter.ts'
import { credentialsIn, withoutCredentials } from './credentials.ts'
import { Allowance, Exchange, type Steps } from './exchange.ts'
import { appendPrivately, logLine } from './log-file.ts'
import type { MeterFetchOptions } from './options.ts'
import type { ReplySummary } from './reply-reader.ts'

const DEFAULT_MEMORY_BYTES = 256 * 1024 * 1024
/** The rest is the meter's, and that of the earlier requests which explanations need. */
const SHARE_IN_PROGRESS = 3 / 8
const MAX_WARNINGS = 32

/** Of the calls in progress, since each holds its request. */
const SHARE_IN_BACKGROUND = 1 / 3
const MAKERS = /^https:\/\/api\.(?:openai|anthropic)\.com$/

/** What is known of a call so far. */
interface Passing extends CallRoute {
  readonly url: string
  readonly tenant: string
  readonly at: number
  /** When its reply began. */
  replyAt?: number
  /** Its JSON, without credentials. */
  request?: string
  /** The model that its body names. */
  asked?: unknown
  /** Whether it is to have a receipt. */
  metered?: boolean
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
  readonly #meterBytes: number
  #meter: CallMeter | undefined
  readonly #metering = new Queue((error) => this.report(error))
  readonly #logging = new Queue((error) => this.report(error))
  readonly #deliveries = new Set<Promise<unknown>>()
  readonly #warned = new Set<string>()
  /** Background responses whose usage is still to come, by id. */
  readonly #pending: LRUCache<string, Passing>
  #sawBackground = false
  #closed = false

  constructor(options: MeterFetchOptions) {
    const { maxMemoryBytes = DEFAULT_MEMORY_BYTES } = options
    this.#options = { ...options }
    this.#allowance = new Allowance(maxMemoryBytes * SHARE_IN_PROGRESS)
    this.#pending = new LRUCache({
      maxSize: Math.ceil(maxMemoryBytes * SHARE_IN_PROGRESS * SHARE_IN_BACKGROUND),
      // The parsed request is held beside its text.
      sizeCalculation: ({ request = '' }) => 2 * request.length + 1,
      dispose: (_passing, id, reason) => reason === 'evict' && this.#reportUnfinished(id),
    })
    this.#meterBytes = maxMemoryBytes * (1 - SHARE_IN_PROGRESS)
  }

  /** Loaded behind the first call. Only tasks of the metering queue ask for it, so one at a time. */
  async #loadMeter(): Promise<CallMeter> {
    this.#meter ??= new (await import('./call-meter.ts')).CallMeter(this.#options, this.#meterBytes)
    return this.#meter
  }

  /** Undefined for a request that is no call to a model. */
  open(method: string, address: string, sentHeaders: RequestInit['headers']): Exchange | undefined {
    const url = this.#closed ? null : URL.parse(address)
    if (!url) return undefined
    const route = callRoute(method, url)
    if (!route) return this.#sawBackground ? this.#openPoll(polledId(method, url)) : undefined
    const headers = new Headers(sentHeaders)
    const { tenant = 'default' } = this.#options
    const passing: Passing = {
      ...route,
      url: url.origin + url.pathname,
      tenant: typeof tenant === 'string' ? tenant : tenant({ url, headers }),
      at: Date.now(),
    }
    checkTenant(passing.tenant)
    const credentials = credentialsIn(headers)
    return new Exchange(
      {
        sent: (body) => void this.#metering.add(() => this.#begin(passing, body, credentials)),
        answered: () => {
          passing.replyAt = Date.now()
          void this.#metering.add(() => passing.call?.commit())
        },
        ended: (reply, release) => {
          this.#sawBackground ||= reply?.pending === true
          void this.#metering.add(() => this.#end(passing, reply, release))
        },
        fault: (error) => this.report(error),
      },
      this.#allowance,
    )
  }

  /** The first reply that shows a background response to be over brings its bill. Reading it again is free. */
  #openPoll(id: string | undefined): Exchange | undefined {
    if (id === undefined) return undefined
    const finish = (reply: ReplySummary | undefined, release: () => void): unknown => {
      const passing = reply?.id === id && !reply.pending ? this.#pending.get(id) : undefined
      if (!passing) return release()
      this.#pending.delete(id)
      return this.#end(passing, reply, release)
    }
    const ended: Steps['ended'] = (reply, release) => void this.#metering.add(() => finish(reply, release))
    const exchange = new Exchange(
      { sent() {}, answered() {}, ended, fault: (error) => this.report(error) },
      this.#allowance,
    )
    exchange.sendText('')
    return exchange
  }

  #reportUnfinished(id: string): void {
    this.report(
      new CachemeterError('unavailable', `the background response ${id} was not seen to finish, so it has no receipt`),
    )
  }

  async #begin(passing: Passing, sent: Uint8Array | string, credentials: string[]): Promise<void> {
    const body = parse(sent)
    const json = withoutCredentials(body, credentials)
    const named = passing.model === undefined || body.value.model != null
    const request = named ? json : `{"model":${stringify(passing.model)}${json === '{}' ? '' : ','}${json.slice(1)}`
    passing.request = request
    passing.asked = body.value.model ?? passing.model
    if (!this.#options.onReceipt || this.#closed) return
    passing.call = await (await this.#loadMeter()).begin({ ...passing, request })
    passing.metered = true
  }

  async #end(passing: Passing, reply: ReplySummary | undefined, release: () => void): Promise<void> {
    const { log, onReceipt } = this.#options
    const { call, request } = passing
    if (reply?.pending && reply.id !== undefined && request !== undefined) this.#pending.set(reply.id, { ...passing })
    // A response that its caller keeps must not keep the request.
    passing.call = undefined
    delete passing.request
    const owed: Promise<unknown>[] = []
    try {
      if (!reply || request === undefined) return call?.abort()
      if (reply.pending && reply.id !== undefined) {
        if (!this.#pending.has(reply.id)) this.#reportUnfinished(reply.id)
        return
      }
      if (log) {
        const line = { ...passing, request, usage: reply.usage, response: servedBy(passing, reply) }
        owed.push(this.#logging.add(() => appendPrivately(log, logLine(line))))
      }
      if (!passing.metered) return
      const { receipt, details } = call
        ? await (await this.#loadMeter()).settle(call, passing.url, reply, (error) => this.report(error))
        : await (await this.#loadMeter()).settleUsage({ ...passing, request }, reply)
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
    for (const id of this.#pending.keys()) this.#reportUnfinished(id)
    this.#pending.clear()
    await this.#metering.add(() => this.#meter?.close())
  }
}

/** What a replay needs beyond the request, to give the same price. A path may be secret, so the host is its origin. */
function servedBy(
  { asked, url }: Passing,
  { response: { model, service_tier: tier } }: ReplySummary,
): object | undefined {
  const { origin, protocol } = new URL(url)
  const served = {
    ...(model !== undefined && model !== asked && { model }),
    ...(tier !== undefined && { service_tier: tier }),
    ...(protocol === 'https:' && !MAKERS.test(origin) && { host: origin }),
  }
  return Object.keys(served).length > 0 ? served : undefined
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

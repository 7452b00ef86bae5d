import { chooseCounts, type IndexResult, predictCounts, shortestCached } from '../billing/counts.ts'
import type { Receipt } from '../billing/receipt.ts'
import type { Plan } from '../cache/plan.ts'
import type { Planner } from '../cache/planner.ts'
import type { Store } from '../cache/store.ts'
import { CachemeterError, messageOf } from '../errors.ts'
import { missReasonOf, type Outcome } from '../misses/miss-reason.ts'
import type { RecentRequests } from '../misses/recent-requests.ts'
import type { Conversation, Endpoint } from '../prompt/conversation.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import type { Prompt } from '../prompt/prompt.ts'
import type { KnownLists } from '../prompt/recollection.ts'
import { readUsage, type Usage, writeUsage } from '../protocols/usage.ts'
import {
  type EngineOptions,
  type EngineReply,
  type EngineRequest,
  engineBody,
  engineRequest,
  type RelayOptions,
  relay,
} from '../upstream/relay/index.ts'
import { newCallId } from './call-id.ts'
import { countRequest, type TokenCount } from './count.ts'
import type { Model } from './models.ts'
import type { MeterOptions } from './options.ts'

export interface SettleOptions {
  /** Set when `usage` holds a count of your own, such as the output of a stream that was cut. */
  estimated?: boolean | undefined
}

/** One request on its way through a gateway. End it with `settle` or `abort`. */
export interface Call<E extends Endpoint = Endpoint> {
  /** The id that its receipt will have. */
  readonly id: string
  /** The prompt's length in our own tokens. */
  readonly promptTokens: number
  /** How much of the prompt the index held when the call began. */
  readonly matchedTokens: number
  /** Provisional usage, from the prompt's own length. Once the call is settled, the receipt's. */
  usage(): Usage<E>
  /** Says that the reply has begun, which makes the prefix readable. */
  commit(): Promise<void>
  /** Bills the call, and commits it if that is still owed. A second `settle` returns the first receipt. */
  settle(usage?: object | null, options?: SettleOptions): Promise<Receipt<E>>
  /** Says that the call failed: it is not billed. After `settle` it does nothing. */
  abort(): void
  /** The Chat Completions body to send to the engine, as bytes, with every digit and the caller's order of keys. */
  engineBody(options?: EngineOptions): Uint8Array<ArrayBuffer>
  /** `engineBody` parsed, for an SDK. As in any parsed JSON, a schema's 64-bit integers are rounded. */
  engineRequest(options?: EngineOptions): EngineRequest
  /** Turns the engine's reply, plain or streamed, into the caller's shape, committing and settling on the way. */
  relay(reply: EngineReply | PromiseLike<EngineReply>, options?: RelayOptions): Promise<Response>
}

/** What all calls of a meter share. */
export interface Services {
  readonly lists: KnownLists
  readonly planner: Planner
  readonly store: Store
  readonly trails: RecentRequests
  readonly secret: string
  readonly cacheSalt: (tenant: string) => string
  readonly onReceipt: MeterOptions['onReceipt']
  closed: boolean
}

/** All that `begin` found out. */
export interface CallContext extends Outcome {
  readonly at: number
  readonly tenant: string
  readonly labels: Record<string, string>
  readonly conversation: Conversation
  readonly model: Model
  readonly prompt: Prompt
  readonly plan: Plan
}

export class MeteredCall<E extends Endpoint = Endpoint> implements Call<E> {
  readonly promptTokens: number
  readonly matchedTokens: number
  readonly context: CallContext
  /** Whether the engine gets the request as `engineRequest` writes it. */
  forwarded = false
  readonly #services: Services
  #id: string | undefined
  #aborted = false
  /** Whether the store took the commit, once one was made. */
  #stored: boolean | Promise<boolean> | undefined
  #storedBytes = 0
  #settling: Promise<Receipt<E>> | undefined
  #receipt: Receipt<E> | undefined

  constructor(services: Services, begun: CallContext, id: string | undefined) {
    this.#services = services
    this.context = begun
    this.#id = id
    this.promptTokens = begun.plan.promptTokens
    this.matchedTokens = begun.cacheKeys.position(begun.match.depth)
  }

  /** Made when it is first needed, which for most calls is after the engine has been asked. */
  get id(): string {
    this.#id ??= newCallId()
    return this.#id
  }

  get cacheSalt(): string {
    return this.#services.cacheSalt(this.context.tenant)
  }

  usage(): Usage<E> {
    if (this.#receipt) return structuredClone(this.#receipt.usage)
    const input = this.promptTokens
    const counts = predictCounts(this.#finding(true), input)
    return writeUsage(this.#endpoint, { input, ...counts, output: 0, reasoning: 0 })
  }

  async commit(): Promise<void> {
    this.#refuseIfAborted()
    await (this.#stored ?? this.#store(this.promptTokens))
  }

  /** Commits, and gives the input counts that the receipt will have, unless they wait on the engine's cache counts. */
  async predictUsage(input: number): Promise<TokenCounts | undefined> {
    this.#refuseIfAborted()
    const stored = await this.#store(input)
    if (this.context.model.cachedFrom !== 'index') return undefined
    return { input, ...predictCounts(this.#finding(stored), input), output: 0, reasoning: 0 }
  }

  async settle(usage?: object | null, options?: SettleOptions): Promise<Receipt<E>> {
    this.#refuseIfAborted()
    if (this.#settling) return this.#settling.catch((error) => this.#receipt ?? Promise.reject(error))
    try {
      return await this.settleWith(readUsage(usage), options?.estimated === true)
    } catch (error) {
      // A call that could not be priced is still open.
      if (!this.#receipt) this.#settling = undefined
      throw error
    }
  }

  /** `settle` for usage that has been read already. */
  settleWith(reported: Readonly<ReportedCounts>, estimated: boolean): Promise<Receipt<E>> {
    this.#settling = this.#bill(reported, estimated)
    return this.#settling
  }

  abort(): void {
    this.#aborted ||= !this.#settling
  }

  engineBody(options?: EngineOptions): Uint8Array<ArrayBuffer> {
    return engineBody(this, options)
  }

  engineRequest(options?: EngineOptions): EngineRequest {
    return engineRequest(this, options)
  }

  relay(reply: EngineReply | PromiseLike<EngineReply>, options?: RelayOptions): Promise<Response> {
    return relay(this, reply, options)
  }

  get #endpoint(): E {
    return this.context.conversation.endpoint as E
  }

  #refuseIfAborted(): void {
    if (this.#aborted) throw new CachemeterError('call_closed', 'the call was aborted')
  }

  /** No write is charged that was not stored, or that a store out of reach may have held already. */
  #finding(stored: boolean): IndexResult {
    const { model, cacheKeys, match } = this.context
    const { promptTokens, matchedTokens } = this
    return {
      policy: model.policy,
      promptTokens,
      matchedTokens,
      markers: stored && !match.degraded ? cacheKeys.markers : [],
    }
  }

  /** The minimum is judged on `input`, so the engine's count can add entries that our own left out. */
  #store(input: number): boolean | Promise<boolean> {
    const { model, tenant, cacheKeys, match, at, trail } = this.context
    if (this.#stored === undefined && model.policy.stores !== 'nothing') this.#services.trails.add(trail)
    const writes = cacheKeys.writes(match, shortestCached(model.policy, this.promptTokens, input))
    if (writes && writes.keys.length > this.#storedBytes) {
      const { keys, ttlSeconds, tokens } = writes
      const { store, closed } = this.#services
      const scope = { model: model.name, tenant }
      this.#storedBytes = keys.length
      trail.stored(writes)
      this.#stored =
        !closed && store.commit({ scope, keys, ttlSeconds, tokens, at, capacityTokens: model.capacityTokens })
    }
    this.#stored ??= true
    return this.#stored
  }

  /** A template that refuses the request must not cost the bill of a call that the engine served. */
  async #ownCount(): Promise<TokenCount> {
    const { conversation, model, tenant } = this.context
    const counted = { conversation, model, tenant, forwarded: this.forwarded, measured: this.context }
    return countRequest(this.#services.planner, counted).catch(() => ({ count: this.promptTokens, estimated: true }))
  }

  async #bill(reported: Readonly<ReportedCounts>, guessed: boolean): Promise<Receipt<E>> {
    const { at, tenant, labels, model, match, conversation } = this.context
    const own = reported.input === null && model.templates ? await this.#ownCount() : undefined
    const input = reported.input ?? own?.count ?? this.promptTokens
    const storing = this.#store(input)
    const stored = typeof storing === 'boolean' ? storing : await storing

    const finding = this.#finding(stored)
    const predicted = predictCounts(finding, input)
    const { cacheRead, cacheWrite, cacheWriteByTtl } = chooseCounts(
      model.cachedFrom,
      finding,
      predicted,
      reported,
      input,
    )
    const output = reported.output ?? reported.reasoning ?? 0
    const reasoning = Math.min(reported.reasoning ?? 0, output)
    const tokens = { input, cacheRead, cacheWrite, cacheWriteByTtl, output, reasoning, billed: 0 }
    const tariff = model.tariffFor?.({ at, input, request: conversation.body.value }) ?? model.tariff
    tokens.billed = tariff.billedTokens(tokens)

    this.#receipt = {
      id: this.id,
      time: at,
      tenant,
      model: model.name,
      endpoint: this.#endpoint,
      labels,
      promptTokens: this.promptTokens,
      matchedTokens: this.matchedTokens,
      tokens,
      predicted: { cacheRead: predicted.cacheRead, cacheWrite: predicted.cacheWrite },
      reported: { input: reported.input, cacheRead: reported.cacheRead, cacheWrite: reported.cacheWrite },
      estimated: guessed || (reported.input === null && (own?.estimated ?? true)),
      degraded: match.degraded === true || !stored,
      missReason: missReasonOf(this.context, shortestCached(model.policy, this.promptTokens, input)),
      rates: tariff.rates,
      cost: tariff.cost(tokens),
      usage: writeUsage(this.#endpoint, tokens),
    }
    if (this.#services.onReceipt) await deliver(this.#receipt, this.#services.onReceipt)
    return this.#receipt
  }
}

async function deliver(receipt: Receipt, onReceipt: (receipt: Receipt) => unknown): Promise<void> {
  try {
    await onReceipt(receipt)
  } catch (cause) {
    throw new CachemeterError('receipt_not_delivered', `onReceipt failed: ${messageOf(cause)}`, { cause })
  }
}

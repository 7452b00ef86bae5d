import { predictCounts } from '../billing/counts.ts'
import type { Receipt } from '../billing/receipt.ts'
import { firstReaching } from '../billing/scale.ts'
import { KEY_BYTES, keysWithout } from '../cache/stores/store.ts'
import { CachemeterError, messageOf } from '../errors.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import { NOTHING_REPORTED, readUsage, type Usage, writeUsage } from '../protocols/usage/write.ts'
import { type EngineReply, type RelayOptions, relay } from '../relay/index.ts'
import { bodyChunks, type EngineOptions, type EngineRequest } from '../upstream/request/body.ts'
import { checkForwardable } from '../upstream/request/forwardable.ts'
import { type AddedTokens, addedTokens, withoutTag } from '../upstream/request/tenant-tag.ts'
import { bill, indexResultOf, type Settlement, scaleOf } from './bill.ts'
import { newCallId } from './call-id.ts'
import type { CallContext, Services } from './context.ts'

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

/** The receipt that a call would get with other counts. */
export type Rebill = (input: number, output: number) => Receipt

/** Has the last word on a call's receipts, so that a budget is never passed. */
export interface Ceiling {
  draft(receipt: Receipt, rebill: Rebill): Receipt
  final(receipt: Receipt, rebill: Rebill): Receipt | Promise<Receipt>
}

export class MeteredCall<E extends Endpoint = Endpoint> implements Call<E> {
  readonly promptTokens: number
  readonly matchedTokens: number
  readonly context: CallContext
  /** The most output that the engine is asked for, for each choice. */
  maxOutputTokens: number | undefined
  ceiling: Ceiling | undefined
  readonly #services: Services
  #id: string | undefined
  #aborted = false
  /** What the tenant's tag added to the request that was last written. */
  #tag: AddedTokens | undefined
  /** Whether the store took the commit, once one was made, and the keys that it was given. */
  #stored: boolean | Promise<boolean> | undefined
  #storedKeys: Uint8Array | undefined
  #settling: Promise<Receipt<E>> | undefined
  #receipt: Receipt<E> | undefined

  constructor(services: Services, context: CallContext, id: string | undefined) {
    this.#services = services
    this.context = context
    this.#id = id
    this.promptTokens = context.promptTokens
    this.matchedTokens = context.cacheKeys.position(context.match.depth)
  }

  /** Made when it is first needed, which for most calls is after the engine has been asked. */
  get id(): string {
    this.#id ??= newCallId()
    return this.#id
  }

  usage(): Usage<E> {
    if (this.#receipt) return structuredClone(this.#receipt.usage)
    return writeUsage(this.context.conversation.endpoint as E, this.#predict(this.promptTokens, true))
  }

  async commit(): Promise<void> {
    this.#refuseIfAborted()
    await (this.#stored ?? this.#store(this.promptTokens))
  }

  /** The input's billed tokens if the engine bears the index out. */
  get expectedInput(): number {
    return this.context.model.tariff.billedTokens(this.#predict(this.context.ownCount.count, true))
  }

  /** Commits, and gives the input counts that the receipt will have, unless they wait on the engine's cache counts. */
  async predictUsage(engineInput: number): Promise<TokenCounts | undefined> {
    this.#refuseIfAborted()
    const input = this.#withoutTag({ ...NOTHING_REPORTED, input: engineInput }).input as number
    const stored = await this.#store(input)
    return this.context.model.cachedFrom === 'index' ? this.#predict(input, stored) : undefined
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

  /** `settle` for usage that has been read already. A prompt that the engine never `answered` is not stored. */
  settleWith(reported: Readonly<ReportedCounts>, estimated: boolean, answered = true): Promise<Receipt<E>> {
    this.#refuseIfAborted()
    this.#settling = this.#settle(this.#withoutTag(reported), estimated || this.#tag?.exact === false, answered)
    return this.#settling
  }

  /** The receipt that the call would get if it ended now. It settles nothing. */
  draftWith(counts: Readonly<ReportedCounts>): Receipt {
    const reported = this.#withoutTag(counts)
    const input = reported.input ?? this.context.ownCount.count
    const settlement = { id: this.id, reported, input, stored: this.#stored !== false, guessed: true }
    const receipt = bill(this.context, this.#services, settlement)
    return this.ceiling?.draft(receipt, this.#rebill(settlement)) ?? receipt
  }

  #rebill(settlement: Settlement): Rebill {
    return (input, output) =>
      bill(this.context, this.#services, {
        ...settlement,
        input,
        reported: { ...settlement.reported, input, output, served: undefined },
        guessed: true,
      })
  }

  get settled(): boolean {
    return this.#settling !== undefined
  }

  abort(): void {
    this.#aborted ||= !this.#settling
  }

  /** `engineBody` in pieces, which are views of what the meter keeps and must not be changed. */
  engineChunks({ model: name, cacheSalt }: EngineOptions = {}): Buffer[] {
    const { measured, model, conversation, tenant } = this.context
    checkForwardable(conversation)
    const prompt = measured.enginePrompt()
    const secrets = this.#services.secretsOf(tenant)
    const text = (cacheSalt ?? model.engine.honoursCacheSalt) ? undefined : secrets.tag
    const chunks = bodyChunks(conversation, prompt, {
      model: name ?? conversation.model,
      engine: model.engine,
      maxOutputTokens: this.maxOutputTokens,
      cacheSalt: cacheSalt === false ? undefined : secrets.cacheSalt,
      tag: text === undefined ? undefined : { text, places: model.tagPlaces },
    })
    this.#tag = text === undefined ? undefined : addedTokens(prompt, model.tagCost)
    return chunks
  }

  engineBody(options?: EngineOptions): Uint8Array<ArrayBuffer> {
    return Buffer.concat(this.engineChunks(options))
  }

  engineRequest(options?: EngineOptions): EngineRequest {
    return JSON.parse(Buffer.concat(this.engineChunks(options)).toString())
  }

  relay(reply: EngineReply | PromiseLike<EngineReply>, options?: RelayOptions): Promise<Response> {
    return relay(this, reply, options)
  }

  #refuseIfAborted(): void {
    if (this.#aborted) throw new CachemeterError('call_closed', 'the call was aborted')
  }

  #withoutTag(reported: Readonly<ReportedCounts>): Readonly<ReportedCounts> {
    const { count, estimated } = this.context.ownCount
    return this.#tag ? withoutTag(reported, this.#tag, estimated ? undefined : count) : reported
  }

  #predict(input: number, stored: boolean): TokenCounts {
    const found = indexResultOf(this.context, scaleOf(this.context, input, this.#services), stored)
    return { input, ...predictCounts(found), output: 0, reasoning: 0 }
  }

  /**
   * The minimum is judged on `input`. So the engine's count can add entries that our own left out, or take back some that
   * it let in, and the store ends up the same whether or not `commit` came first.
   */
  #store(input: number): boolean | Promise<boolean> {
    const { model, tenant, cacheKeys, match, at, trace, promptTokens } = this.context
    const { store, closed } = this.#services
    const { policy, capacityTokens } = model
    if (this.#stored !== undefined && policy.minTokens === 0) return this.#stored
    const shortest =
      policy.minTokens && firstReaching(scaleOf(this.context, input, this.#services), promptTokens, policy.minTokens)
    const writes = cacheKeys.writes(match, shortest)
    trace.commit(writes)
    const before = this.#storedKeys
    this.#stored ??= true
    if (writes?.keys.length === before?.length) return this.#stored

    const scope = { model: model.cacheName, tenant }
    this.#storedKeys = writes?.keys
    if (closed) this.#stored = false
    else if (before && before.length > (writes?.keys.length ?? 0)) {
      const added = keysWithout(before, writes?.keys, cacheKeys.keys.subarray(0, match.depth * KEY_BYTES))
      this.#stored = Promise.resolve(this.#stored).then(async (stored) => {
        await store.remove(scope, added)
        return stored
      })
    } else if (writes) {
      const { keys, ttlSeconds, tokens } = writes
      this.#stored = store.commit({ scope, keys, ttlSeconds, tokens, at, capacityTokens })
    }
    return this.#stored
  }

  async #settle(reported: Readonly<ReportedCounts>, guessed: boolean, answered: boolean): Promise<Receipt<E>> {
    const input = reported.input ?? this.context.ownCount.count
    const storing = answered ? this.#store(input) : undefined
    const stored = storing instanceof Promise ? await storing : storing
    const settlement = { id: this.id, reported, input, stored, guessed }
    const billed = bill(this.context, this.#services, settlement)
    const final = this.ceiling?.final(billed, this.#rebill(settlement)) ?? billed
    this.#receipt = (final instanceof Promise ? await final : final) as Receipt<E>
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

import { predictCounts, reusedBlocks } from '../billing/counts.ts'
import type { CallStatus, Receipt } from '../billing/receipt.ts'
import { firstReaching, mediaTokensOf } from '../billing/scale.ts'
import type { Tariff } from '../billing/tariff.ts'
import { KEY_BYTES, keysWithout } from '../cache/stores/store.ts'
import { CachemeterError, messageOf } from '../errors.ts'
import { invalid } from '../json/path.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import type { ReportedCounts, TokenCounts } from '../prompt/counts.ts'
import { NOTHING_REPORTED, type Usage, writeUsage } from '../protocols/usage/write.ts'
import type { EngineReply, RelayOptions } from '../relay/index.ts'
import { bodyChunks, type EngineOptions, type EngineRequest } from '../upstream/request/body.ts'
import { checkForwardable } from '../upstream/request/forwardable.ts'
import { type AddedTokens, addedTokens, withoutTag } from '../upstream/request/tenant-tag.ts'
import { bill, indexResultOf, type Settlement, scaleOf } from './bill.ts'
import { newCallId } from './call-id.ts'
import type { CallContext, CountingEngine, Services } from './context.ts'
import { readGivenUsage, refuseToDropCounts } from './given-usage.ts'
import { tariffOf } from './tariffs.ts'

export interface SettleOptions {
  /** Set when `usage` holds a count of your own, such as the output of a stream that was cut. */
  estimated?: boolean | undefined
  /** For a stream that ended early: its client `cancelled` it, or the engine `failed`. If omitted, `completed`. */
  status?: Exclude<CallStatus, 'recovered'> | undefined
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
  /** Says that the call failed, or that its client left before any output: it is not billed. After `settle` it does nothing. */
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
export interface BudgetCap {
  provisional(receipt: Receipt, rebill: Rebill): Receipt
  final(receipt: Receipt, rebill: Rebill): Receipt | Promise<Receipt>
}

const SETTLE_STATUSES: readonly unknown[] = ['completed', 'cancelled', 'failed']
/** A key, a count and their place in the map. */
const BYTES_PER_MEDIA_COUNT = 160

/** Only a program that relays loads it. */
let relayModule: typeof import('../relay/index.ts') | undefined

export class MeteredCall<E extends Endpoint = Endpoint> implements Call<E> {
  readonly promptTokens: number
  readonly matchedTokens: number
  readonly context: CallContext
  /** The most output that the engine is asked for, for each choice. */
  maxOutputTokens: number | undefined
  /** Set where the most input that the engine can count does not follow from the conversation. */
  maxInputTokens: number | undefined
  cap: BudgetCap | undefined
  /** The replica that answered, where that is known. */
  replica: CountingEngine | undefined
  readonly #services: Services
  #id: string | undefined
  #aborted = false
  /** What the tenant's tag added to the request that was last written. */
  #tag: AddedTokens | undefined
  /** Whether that request keeps the tenant apart in the engine's cache. Undefined until one is written. */
  protected isolated: boolean | undefined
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
    if (this.#receipt) return structuredClone(this.#receipt.usage) as Usage<E>
    return writeUsage(this.context.conversation.endpoint as E, this.#predict(this.promptTokens, true))
  }

  async commit(): Promise<void> {
    this.#refuseIfAborted()
    await (this.#stored ?? this.#store(this.promptTokens))
  }

  /** The input's billed tokens if the engine bears the index out. */
  get expectedInput(): number {
    return this.tariff.billedTokens(this.#predict(this.context.ownCount.count, true))
  }

  get tariff(): Tariff {
    return tariffOf(this.context.model, this.context.at, this.context.customer)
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
    return this.settleGiven(usage, readGivenUsage(usage), options ?? {})
  }

  /** `settle` for a program's usage that has been read already. */
  async settleGiven(
    usage: object | null | undefined,
    given: Readonly<ReportedCounts>,
    options: SettleOptions,
  ): Promise<Receipt<E>> {
    const { estimated = false, status = 'completed' } = options
    if (!SETTLE_STATUSES.includes(status)) throw invalid(['status'], `must be one of ${SETTLE_STATUSES.join(', ')}`)
    const ended = !estimated && status === 'completed'
    const reported = this.#withoutTag(ended ? { ...given, cacheRead: this.finalCacheRead(given) } : given)
    this.#settling = this.#settle(reported, { status, guessed: estimated === true, given: usage ?? {} })
    try {
      return await this.#settling
    } catch (error) {
      // A call that could not be priced is still open.
      if (!this.#receipt) this.#settling = undefined
      throw error
    }
  }

  /** `settle` for counts that we read ourselves. `guessed` says that the output is our own count. */
  settleWith(reported: Readonly<ReportedCounts>, guessed: boolean, status: CallStatus = 'completed'): Promise<Receipt> {
    this.#refuseIfAborted()
    this.#settling = this.#settle(this.#withoutTag(reported), { status, guessed })
    return this.#settling as Promise<Receipt>
  }

  finalCacheRead({ input, cacheRead }: Readonly<ReportedCounts>): number | null {
    const { model } = this.context
    const { counting } = this.#services
    if (cacheRead !== null) {
      if (this.replica) this.replica.reportsCache = true
      else counting.set(model, { reportsCache: true })
      return cacheRead
    }
    const { reportsCache, omitsZeroCount } = model.engine
    const omitted = reportsCache || omitsZeroCount || (this.replica ?? counting.get(model))?.reportsCache
    return omitted && input !== null && model.cachedFrom !== 'index' ? 0 : null
  }

  /** The receipt that the call would get if it ended now. It settles nothing. */
  async provisionalWith(counts: Readonly<ReportedCounts>): Promise<Receipt> {
    const reported = this.#withoutTag(counts)
    const input = reported.input ?? this.context.ownCount.count
    const credited = this.#mayGain(reported, input) && (await this.#isCredited())
    const stored = this.#stored !== false
    const settlement: Settlement = {
      id: this.id,
      reported,
      input,
      status: 'recovered',
      stored,
      credited,
      guessed: true,
    }
    const receipt = bill(this.context, this.#services, settlement)
    return this.cap?.provisional(receipt, this.#rebill(settlement)) ?? receipt
  }

  /** Whether crediting the engine's reuse would bill more as cached than the index does. */
  #mayGain({ cacheRead }: Readonly<ReportedCounts>, input: number): boolean {
    const { policy, model } = this.context
    if (!this.isolated || model.cachedFrom !== 'confirmed') return false
    const reused = reusedBlocks(policy, cacheRead, input)
    return reused > 0 && reused > this.#predict(input, true).cacheRead
  }

  #isCredited(): Promise<boolean> {
    const { model, tenant, at } = this.context
    return this.#services.reuseCredit.isGranted({ model: model.cacheName, tenant }, at)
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
    this.abandon(this.isolated !== undefined)
  }

  abandon(prefilled: boolean): void {
    if (this.#settling || this.#aborted) return
    this.#aborted = true
    const { model, tenant, at } = this.context
    const { reuseCredit, closed } = this.#services
    if (prefilled && !closed) reuseCredit.withhold({ model: model.cacheName, tenant }, Math.max(at, Date.now()))
  }

  /** `engineBody` in pieces, which are views of what the meter keeps and must not be changed. */
  engineChunks({ model: name, cacheSalt }: EngineOptions = {}): Buffer[] {
    const { measured, model, conversation, tenant } = this.context
    checkForwardable(conversation)
    const prompt = measured.enginePrompt()
    const secrets = this.#services.secretsOf(tenant)
    const salted = (cacheSalt ?? model.engine.honoursCacheSalt) === true
    const text = salted ? undefined : secrets.tag
    const chunks = bodyChunks(conversation, prompt, {
      model: name ?? conversation.model,
      engine: model.engine,
      maxOutputTokens: this.maxOutputTokens,
      cacheSalt: cacheSalt === false ? undefined : secrets.cacheSalt,
      tag: text === undefined ? undefined : { text, places: model.tagPlaces },
    })
    this.#tag = text === undefined ? undefined : addedTokens(prompt, model.tagCost)
    this.isolated = salted || text !== undefined
    return chunks
  }

  /** Lets go of the engine's request, once it will not be sent again. A stream may stay open for minutes. */
  releaseRequest(): void {
    this.context.measured.enginePrompt = requestReleased
  }

  engineBody(options?: EngineOptions): Uint8Array<ArrayBuffer> {
    return Buffer.concat(this.engineChunks(options))
  }

  engineRequest(options?: EngineOptions): EngineRequest {
    return JSON.parse(Buffer.concat(this.engineChunks(options)).toString())
  }

  async relay(reply: EngineReply | PromiseLike<EngineReply>, options: RelayOptions = {}): Promise<Response> {
    // A request made with a signal that is aborted already never reaches the engine.
    const sent = !options.signal?.aborted
    const replying = Promise.resolve(reply)
    // It may fail while the relay loads, before anything waits for it.
    replying.catch(() => {})
    relayModule ??= await import('../relay/index.ts')
    return relayModule.relay(this as MeteredCall, replying, options, sent)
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

  /** Usage that a program has `given` is checked, and where it calls that `guessed`, its input may be a guess too. */
  async #settle(
    reported: Readonly<ReportedCounts>,
    { status, guessed, given }: { status: CallStatus; guessed: boolean; given?: object },
  ): Promise<Receipt<E>> {
    const { model, media, promptTokens, ownCount } = this.context
    const input = reported.input ?? ownCount.count
    const storing = this.#store(input)
    const stored = storing instanceof Promise ? await storing : storing
    const credited = this.#mayGain(reported, input) && (await this.#isCredited())
    const estimated = guessed || this.#tag?.exact === false
    const settlement = { id: this.id, reported, input, status, stored, credited, guessed: estimated }
    const billed = bill(this.context, this.#services, settlement)
    if (given && this.isolated === undefined) refuseToDropCounts(model, given, billed)

    const lastMedia = media.at(-1)
    if (lastMedia && reported.input !== null && !(given && guessed)) {
      this.#services.mediaCounts.set(lastMedia.key, mediaTokensOf(promptTokens, input, media), BYTES_PER_MEDIA_COUNT)
    }
    const final = this.cap?.final(billed, this.#rebill(settlement)) ?? billed
    this.#receipt = (final instanceof Promise ? await final : final) as Receipt<E>
    if (this.#services.onReceipt) await deliver(this.#receipt as Receipt<Endpoint>, this.#services.onReceipt)
    return this.#receipt
  }
}

function requestReleased(): never {
  throw new CachemeterError('call_closed', 'the request has been answered')
}

async function deliver(receipt: Receipt<Endpoint>, onReceipt: (receipt: Receipt<Endpoint>) => unknown): Promise<void> {
  try {
    await onReceipt(receipt)
  } catch (cause) {
    throw new CachemeterError('receipt_not_delivered', `onReceipt failed: ${messageOf(cause)}`, { cause })
  }
}

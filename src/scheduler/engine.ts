import type { Dispatcher } from 'undici'
import type { Conversation } from '../prompt/conversation.ts'
import { newAttachments } from '../prompt/unreadable.ts'
import { contextOverflow } from '../protocols/errors.ts'
import { EngineClient } from '../upstream/client.ts'
import { EngineCounter } from '../upstream/counter.ts'
import { describeReplica, type LoadedModels, listModels, loadedModels } from '../upstream/discovery/describe.ts'
import type { Description } from '../upstream/discovery/engines.ts'
import type { GatewayLog } from '../upstream/log.ts'
import type { EngineProfile } from '../upstream/profile.ts'
import { statusError } from '../upstream/reply/error.ts'
import type { UpstreamReply } from '../upstream/reply-body.ts'
import type { Requester } from '../upstream/reply-handler.ts'
import { repair } from '../upstream/request/repair.ts'
import type { ReplicaState } from './health.ts'
import { type CallRouter, Replicas, type Sent } from './replicas.ts'

/** An engine that speaks Chat Completions. */
export interface UpstreamOptions {
  /** The base URL of each replica, such as `http://127.0.0.1:8000/v1`. */
  urls: string[]
  /** The engine's name for the model. Left out: the name that the caller asked for. */
  model?: string | undefined
  /** The environment variable that holds the engine's key. */
  apiKeyEnv?: string | undefined
  /**
   * True says that the engine honours `cache_salt`, so that tenants need no tag. False leaves the field out, for a host
   * that rejects it. Left out: as the engine says of itself.
   */
  cacheSalt?: boolean | undefined
  /** The longest that the engine may stay silent, before its reply or within it. Left out: 600. */
  timeoutSeconds?: number | undefined
}

/** What sending needs of the meter's call. */
export interface SentCall {
  /** Set to what is known of the replica that the call was last sent to. */
  replica: { reportsCache: boolean } | undefined
  readonly context: {
    readonly conversation: Conversation
    readonly ownCount: { readonly count: number }
    readonly model: { readonly engine: EngineProfile }
  }
}

export interface EngineServices<Call> {
  readonly routerFor: (urls: readonly string[]) => CallRouter<Call>
  readonly dispatcher: Dispatcher
  readonly log: GatewayLog
  /** Called when a replica answers that was down, or that has not yet described itself, or when one shows more. */
  readonly onReturn: () => void
}

const DEFAULT_TIMEOUT_SECONDS = 600
/** The output's length twice, the effort and the images. */
const MAX_REPAIRS = 4
const MAX_BLIND_MODELS = 256
/** llama.cpp refuses an image with a 500. */
const REFUSALS = new Set([400, 422, 500])
/** How undici says that the other side, and not its own pool, ended a connection. */
const DROPPED = new Set(['UND_ERR_SOCKET', 'ECONNRESET'])

/** One upstream over all its replicas: where calls go, what each says of itself, and when one lost its cache. */
export class Engine<Call extends SentCall> {
  readonly options: UpstreamOptions
  readonly clients: ReadonlyMap<string, EngineClient>
  readonly replicas: Replicas<Call>
  readonly counter: EngineCounter
  readonly #services: EngineServices<Call>
  readonly #descriptions = new Map<string, Description>()
  /** The replicas that are to be described again once they answer. */
  readonly #awaited = new Set<string>()
  readonly #loaded = new Map<string, LoadedModels>()
  /** The models that have refused images, by the engine's names for them. */
  readonly #blind = new Set<string>()
  /** Whether each replica has been seen to count cached tokens since it last stopped. */
  readonly #counting = new Map<string, { reportsCache: boolean }>()
  readonly #unloadedAt = new Map<string, number>()
  #stoppedAt = 0

  constructor(services: EngineServices<Call>, options: UpstreamOptions, apiKey: string | undefined) {
    const { dispatcher, routerFor } = services
    const timeoutMs = (options.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS) * 1000
    this.options = options
    this.#services = services
    this.clients = new Map(options.urls.map((url) => [url, new EngineClient(url, { dispatcher, apiKey, timeoutMs })]))
    this.replicas = new Replicas(routerFor, options.urls, { probe: this.#probe, onChange: this.#onChange })
    this.counter = new EngineCounter(() => this.#anyClient())
    dispatcher.on('disconnect', this.#onDisconnect)
  }

  send(call: Call, chunks: readonly Buffer[], requester: Requester): Promise<Sent> {
    const { ownCount, model } = call.context
    const { kind, contextTokens = Infinity } = model.engine
    // The other engines refuse such a prompt themselves, by their own count. Ollama would drop its oldest messages.
    if ((kind === 'ollama' || kind === undefined) && ownCount.count > contextTokens) {
      return Promise.reject(contextOverflow(ownCount.count, contextTokens))
    }
    const sending = this.replicas.send(call, (url) => this.#attempt(call, url, chunks, requester), requester.signal)
    return kind === 'ollama' ? sending.then((sent) => this.#unlessTruncated(call, sent)) : sending
  }

  /** Whether this model has refused images since a replica last stopped. */
  isBlind(model: string): boolean {
    return this.#blind.has(model)
  }

  async #attempt(call: Call, url: string, chunks: readonly Buffer[], requester: Requester): Promise<UpstreamReply> {
    const client = this.#client(url)
    call.replica = this.#counting.get(url) ?? { reportsCache: false }
    this.#counting.set(url, call.replica)
    let reply = await client.send(chunks, requester)
    for (let repairs = 0; repairs < MAX_REPAIRS && REFUSALS.has(reply.statusCode); repairs++) {
      const { message } = statusError(reply.statusCode, await reply.body.peek(), undefined)
      const keepsImages = newAttachments(call.context.conversation).some(({ kind }) => kind === 'image')
      const repaired = requester.signal.aborted ? undefined : repair(chunks, message, keepsImages)
      if (!repaired) break
      chunks = repaired.chunks
      reply = await client.send(chunks, requester)
      if (repaired.blind && reply.statusCode === 200) this.#noteBlind(this.#nameFor(call))
    }
    return reply
  }

  #noteBlind(model: string): void {
    if (this.#blind.has(model) || this.#blind.size >= MAX_BLIND_MODELS) return
    this.#blind.add(model)
    this.#services.onReturn()
  }

  /** Ollama chooses a model's context as it loads it, often far below what the model was trained for. */
  async #unlessTruncated(call: Call, sent: Sent): Promise<Sent> {
    if (sent.reply.statusCode !== 200) return sent
    const name = this.#nameFor(call)
    const { count } = call.context.ownCount
    const contextIn = (loaded: LoadedModels | undefined): number | undefined =>
      loaded?.get(name) ?? loaded?.get(`${name}:latest`)
    if (count <= (contextIn(this.#loaded.get(sent.url)) ?? 0)) return sent
    const contextTokens = contextIn(await this.#watchLoaded(sent.url).catch(() => undefined))
    if (contextTokens === undefined || count <= contextTokens) return sent
    sent.reply.body.destroy()
    sent.release()
    throw contextOverflow(count, contextTokens)
  }

  /** Ollama drops a model that is idle, and its cache with it. */
  async #watchLoaded(url: string, signal?: AbortSignal): Promise<LoadedModels | undefined> {
    const loaded = await loadedModels(this.#client(url), signal)
    if (!loaded) return undefined
    for (const model of this.#loaded.get(url)?.keys() ?? [])
      if (!loaded.has(model)) this.#unloadedAt.set(model, Date.now())
    this.#loaded.set(url, loaded)
    return loaded
  }

  #nameFor(call: Call): string {
    return this.options.model ?? call.context.conversation.model
  }

  /** The ids that the first replica to answer lists. */
  async listModels(): Promise<string[]> {
    try {
      const listed = await Promise.any(this.replicas.usable().map((url) => listModels(this.#client(url))))
      return listed.map(({ id }) => id)
    } catch (error) {
      throw (error as AggregateError).errors[0]
    }
  }

  /** Asks each replica about itself, and says whether any answered. Of one that does not, what it last said holds. */
  async discover(): Promise<boolean> {
    const answers = [...this.clients.values()].map(async (client) => {
      const description = await describeReplica(client, this.#services.log)
      if (description) this.#descriptions.set(client.url, description)
      else this.#awaited.add(client.url)
      return description !== undefined
    })
    return (await Promise.all(answers)).includes(true)
  }

  /** For each replica. Undefined for one that has never answered. */
  get descriptions(): (Description | undefined)[] {
    return [...this.clients.keys()].map((url) => this.#descriptions.get(url))
  }

  /** When a replica was last seen to stop, or to unload this model. */
  coldSince(model: string): number {
    const unloadedAt =
      this.#unloadedAt.size > 0 && (this.#unloadedAt.get(model) ?? this.#unloadedAt.get(`${model}:latest`))
    return Math.max(this.#stoppedAt, unloadedAt || 0)
  }

  /** Stops the health checks. Calls in progress go on. */
  close(): void {
    this.replicas.close()
    this.#services.dispatcher.off('disconnect', this.#onDisconnect)
  }

  #client(url: string): EngineClient {
    return this.clients.get(url) as EngineClient
  }

  #anyClient(): EngineClient {
    const urls = this.replicas.usable()
    return this.#client(urls[Math.floor(Math.random() * urls.length)] as string)
  }

  readonly #probe = async (url: string, signal: AbortSignal): Promise<number> => {
    const client = this.#client(url)
    const { status } = await client.ask(`${client.base}/models`, undefined, signal)
    if (status >= 500) return status
    if (this.#awaited.delete(url)) this.#services.onReturn()
    if (this.#descriptions.get(url)?.kind === 'ollama') await this.#watchLoaded(url, signal)
    return status
  }

  readonly #onChange = (url: string, state: ReplicaState): void => {
    const { log } = this.#services
    if (state === 'up') log.info({ url }, 'replica is back')
    else log.warn({ url }, 'replica is down')
    if (state !== 'down') return
    this.#stoppedAt = Date.now()
    this.#loaded.delete(url)
    this.#counting.delete(url)
    this.#blind.clear()
    this.#awaited.add(url)
  }

  /** An engine can be back within a second, so the next regular probe might never see it gone. */
  readonly #onDisconnect = (origin: URL, _: unknown, error: { code?: string }): void => {
    if (!DROPPED.has(error.code ?? '')) return
    for (const client of this.clients.values())
      if (client.origin === new URL(origin).origin) this.replicas.suspect(client.url)
  }
}

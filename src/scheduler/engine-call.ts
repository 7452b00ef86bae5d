import { stringify } from '../json/values.ts'
import type { Conversation } from '../prompt/conversation.ts'
import { newAttachments } from '../prompt/unreadable.ts'
import { contextOverflow } from '../protocols/errors.ts'
import type { EngineClient, Target } from '../upstream/client.ts'
import type { LoadedModels } from '../upstream/discovery/describe.ts'
import type { EngineProfile } from '../upstream/profile.ts'
import { statusError } from '../upstream/reply/error.ts'
import type { UpstreamReply } from '../upstream/reply-body.ts'
import type { Requester } from '../upstream/reply-handler.ts'
import type { EngineOptions } from '../upstream/request/body.ts'
import { outputTokensAsked } from '../upstream/request/output-tokens.ts'
import { refusedExtras, repair, withoutExtras } from '../upstream/request/repair.ts'
import type { Destination } from './failover.ts'
import type { HangWatch } from './hangs.ts'
import type { Host } from './host.ts'
import type { CallFacts, ReplicaPool, Routable } from './pool.ts'
import type { Replica } from './replica.ts'

/** What sending needs of the meter's call. */
export interface SentCall {
  /** Set to what is known of the replica that answered. */
  replica: { reportsCache: boolean } | undefined
  readonly context: CallFacts & {
    readonly conversation: Conversation
    readonly model: { readonly engine: EngineProfile }
  }
  engineChunks(options: EngineOptions): Buffer[]
}

export interface SendOptions {
  /** The tenant's share of the engines, beside the others'. If omitted, 1. */
  readonly weight?: number | undefined
  /** Under the base URL, such as `/embeddings`. If omitted, `/chat/completions`. */
  readonly path?: string | undefined
  /** Writes the body of a call with a `path` again, for a fallback or an adapter. Without it, the call has neither. */
  readonly write?: ((options: EngineOptions) => Buffer[]) | undefined
}

/** Where a replica is. */
export interface Address {
  readonly host: Host
  /** Those that choose its data-parallel rank. */
  readonly headers: readonly string[] | undefined
}

/** What a call needs of the upstream that it goes to. */
export interface CallUpstream {
  readonly options: EngineOptions
  readonly pool: ReplicaPool
  readonly hangs: HangWatch
  /** The fields of ours that it has refused as unknown. */
  readonly refusedExtras: Set<string>
  /** Whether all its replicas are known to honour `cache_salt`. */
  readonly honoursCacheSalt: boolean
  addressOf(replica: Replica): Address
  /** The replicas that lack this adapter, where others have it. */
  lacking(model: string): readonly string[] | undefined
  noteTextOnly(model: string): void
  suspect(host: Host): void
}

/** The output's length twice, the effort, the images and our own fields. */
const MAX_REPAIRS = 6
/** llama.cpp refuses an image with a 500. */
const REFUSALS = new Set([400, 422, 500])
/** How undici says that the other side ended a connection. */
export const DROPPED: ReadonlySet<string | undefined> = new Set(['UND_ERR_SOCKET', 'ECONNRESET', 'EPIPE'])
/** A server closes an idle socket just as it is taken, and so may the next. One that read the call fails later than this. */
const [MAX_RESENDS, STALE_SOCKET_MS] = [2, 1000]
const BRIEF_OUTPUT_TOKENS = 64
const UNCACHED_PATHS = new Set(['/embeddings', '/rerank'])
/** What a frontend answers when the engine behind it is gone. */
const NOT_SERVED = new Set([404, 502, 503, 504])
const PROBES: Record<string, string> = {
  '/chat/completions': '"messages":[{"role":"user","content":"Hi"}],"max_tokens":1',
  '/completions': '"prompt":"Hi","max_tokens":1',
  '/embeddings': '"input":"Hi"',
  '/rerank': '"query":"Hi","documents":["Hi"]',
}

/** One call's dealings with one upstream: the body that each replica gets, and the repairs that it asks for. */
export class EngineCall implements Destination {
  readonly pool: ReplicaPool
  readonly hangs: HangWatch
  readonly #upstream: CallUpstream
  readonly #call: SentCall
  readonly #options: SendOptions
  readonly #model: string
  /** The body as it was first written. Undefined for a fallback, and once a reply has begun. */
  #chunks: readonly Buffer[] | undefined
  /** Shared by a call's upstreams: which of them its body was last written for. */
  readonly #written: { for: EngineCall | undefined }
  readonly #isFallback: boolean

  constructor(upstream: CallUpstream, call: SentCall, options: SendOptions, body: readonly Buffer[] | EngineCall) {
    this.pool = upstream.pool
    this.hangs = upstream.hangs
    this.#upstream = upstream
    this.#call = call
    this.#options = options
    this.#model = upstream.options.model ?? call.context.conversation.model
    this.#isFallback = body instanceof EngineCall
    this.#chunks = body instanceof EngineCall ? undefined : body
    this.#written = body instanceof EngineCall ? body.#written : { for: this }
  }

  prepare(): Routable | Promise<Routable> {
    const { context } = this.#call
    const streams = context.conversation.body.value.stream === true
    const brief = !streams && (outputTokensAsked(context.conversation) ?? Infinity) <= BRIEF_OUTPUT_TOKENS
    const exclude = this.#upstream.lacking(this.#model)
    const { weight, path = '' } = this.#options
    return this.pool.prepare(context, { streams, brief, exclude, weight, uncached: UNCACHED_PATHS.has(path) })
  }

  async post(replica: Replica, requester: Requester): Promise<UpstreamReply> {
    const { host, headers } = this.#upstream.addressOf(replica)
    const { path } = this.#options
    const target = path || headers ? { path, headers } : undefined
    let chunks = this.#bodyFor(host)
    let reply = await this.#send(host.client, chunks, requester, target)
    const unknown: string[] = []
    for (let repairs = 0; repairs < MAX_REPAIRS && REFUSALS.has(reply.statusCode) && !path; repairs++) {
      const text = await reply.body.peek()
      const { message } = statusError(reply.statusCode, text, undefined)
      const keepsImages = newAttachments(this.#call.context.conversation).some(({ kind }) => kind === 'image')
      const extras = refusedExtras(chunks, text, this.#reliesOnSalt)
      const repaired =
        extras.length > 0 ? { chunks: withoutExtras(chunks, extras) } : repair(chunks, message, keepsImages)
      if (!repaired || requester.signal.aborted) break
      unknown.push(...extras)
      chunks = repaired.chunks
      reply = await this.#send(host.client, chunks, requester, target)
      if (reply.statusCode !== 200) continue
      for (const field of unknown) this.#upstream.refusedExtras.add(field)
      if ('textOnly' in repaired && repaired.textOnly) this.#upstream.noteTextOnly(this.#model)
    }
    if (host.description?.kind === 'ollama' && reply.statusCode === 200 && !path) await this.#refuseIfTruncated(host)
    return reply
  }

  accept(replica: Replica): string {
    const { host } = this.#upstream.addressOf(replica)
    // The call takes its tenant's tag off the engine's counts, by the body that was last written.
    if (this.#written.for !== this) this.#write(this.#model)
    this.#call.replica = host.counting
    this.#chunks = undefined
    return host.client.url
  }

  probe(replica: Replica): (signal: AbortSignal) => Promise<boolean> {
    const { host, headers } = this.#upstream.addressOf(replica)
    const { path = '/chat/completions' } = this.#options
    const body = `{"model":${stringify(this.#nameOn(host))},${PROBES[path]}}`
    return probeOf(host.client, host.client.base + path, body, headers)
  }

  suspect(replica: Replica): void {
    this.#upstream.suspect(this.#upstream.addressOf(replica).host)
  }

  /** Whether the salt alone keeps tenants apart, so that the body has no tag. */
  get #reliesOnSalt(): boolean {
    const known = this.#isFallback ? this.#upstream.honoursCacheSalt : this.#call.context.model.engine.honoursCacheSalt
    return this.#upstream.options.cacheSalt ?? known === true
  }

  #nameOn({ description }: Host): string {
    return description?.models.get(this.#model)?.sendAs ?? this.#model
  }

  #bodyFor(host: Host): readonly Buffer[] {
    const name = this.#nameOn(host)
    const chunks = ((name !== this.#model || !this.#chunks) && this.#write(name)) || (this.#chunks as Buffer[])
    const { refusedExtras: refused } = this.#upstream
    if (refused.size === 0 || this.#options.path) return chunks
    return withoutExtras(
      chunks,
      [...refused].filter((field) => field !== 'cache_salt' || !this.#reliesOnSalt),
    )
  }

  #write(model: string): Buffer[] | undefined {
    const { path, write } = this.#options
    // What the model's own engine is known to honour says nothing of a fallback.
    const options = { model, cacheSalt: this.#isFallback ? this.#reliesOnSalt : this.#upstream.options.cacheSalt }
    this.#written.for = this
    return path ? write?.(options) : this.#call.engineChunks(options)
  }

  async #send(
    client: EngineClient,
    chunks: readonly Buffer[],
    requester: Requester,
    target?: Target,
  ): Promise<UpstreamReply> {
    for (let resends = 0; ; resends++) {
      const sentAt = performance.now()
      try {
        return await client.send(chunks, requester, target)
      } catch (error) {
        const { code, socket } = error as { code?: string; socket?: { bytesRead?: number } }
        // A new socket that fails is worth another try only where there is no other replica.
        const isWorthIt = socket?.bytesRead !== 0 || (resends === 0 && this.pool.scheduler.replicas.length === 1)
        const isStale = DROPPED.has(code) && isWorthIt && performance.now() - sentAt < STALE_SOCKET_MS
        if (!isStale || resends === MAX_RESENDS || requester.signal.aborted) throw error
      }
    }
  }

  /** Ollama chooses a model's context as it loads it, often far below what the model was trained for. */
  async #refuseIfTruncated(host: Host): Promise<void> {
    const { count } = this.#call.context.ownCount
    const contextIn = (loaded: LoadedModels | undefined): number | undefined =>
      loaded?.get(this.#model) ?? loaded?.get(`${this.#model}:latest`)
    if (count <= (contextIn(host.loaded) ?? 0)) return
    const contextTokens = contextIn(await host.watchLoaded().catch(() => undefined))
    if (contextTokens !== undefined && count > contextTokens) throw contextOverflow(count, contextTokens)
  }
}

/** Apart from the call, since a hung replica is probed long after that is over. */
function probeOf(client: EngineClient, path: string, body: string, headers: readonly string[] | undefined) {
  return async (signal: AbortSignal): Promise<boolean> =>
    !NOT_SERVED.has((await client.ask(path, body, signal, headers)).status)
}

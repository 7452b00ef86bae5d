// A completion, an embedding or a rerank is metered as a chat request that stands in for it.
import type { CallEndpoint, RawEndpoint, Receipt } from '../../billing/receipt.ts'
import { policySignature } from '../../cache/policy.ts'
import { presetFor } from '../../cache/presets.ts'
import { CachemeterError } from '../../errors.ts'
import { RequestBody } from '../../json/body.ts'
import { checkModel } from '../../limits/models.ts'
import { MeteredCall } from '../../meter/call.ts'
import type { CallContext, Services } from '../../meter/context.ts'
import { lookUp } from '../../meter/look-up.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import type { Model } from '../../meter/models.ts'
import { inSlices } from '../../native/time-slices.ts'
import type { ReplyContext } from '../../protocols/reply.ts'
import type { Codec } from '../../relay/translation.ts'
import type { SendOptions } from '../../scheduler/engine-call.ts'
import type { EngineOptions } from '../../upstream/request/body.ts'
import type { Identity } from '../auth.ts'
import { rawCodec } from './reply.ts'
import { type RawRequest, readRawRequest } from './request.ts'

/** OpenAI's, where llama.cpp's would be no limit. */
const DEFAULT_MAX_TOKENS = 16
/** The most that an engine is taken to put around one input. A reranker has a prompt of its own. */
const FRAME_TOKENS = { completions: 32, embeddings: 32, rerank: 160 }

export function checkEndpoint({ name, endpoints, engine }: Model, endpoint: CallEndpoint, cacheSalt?: boolean): void {
  // A tag would change a raw prompt, so only a salt can keep its tenant apart in the engine's cache.
  if (endpoints?.includes(endpoint) ?? (endpoint !== 'completions' || (cacheSalt ?? engine.honoursCacheSalt))) return
  const why = endpoints
    ? `only on ${endpoints.join(', ') || 'no endpoint'}`
    : "since its engine cannot keep tenants' raw prompts apart. The operator can name it in the model's endpoints"
  throw new CachemeterError('unsupported', `model ${JSON.stringify(name)} is not served on ${endpoint}, ${why}`, {
    param: 'model',
  })
}

export async function beginRawCall(
  meter: CacheMeter,
  endpoint: RawEndpoint,
  bytes: Buffer,
  caller: Identity,
  at: number,
): Promise<RawCall> {
  const { tenant } = caller
  const sent = await inSlices(RequestBody.read(bytes))
  const request = readRawRequest(endpoint, sent)
  checkModel(caller, request.model)
  const generates = endpoint === 'completions'
  const model = variantOf(meter.model(request.model), generates)
  const { inputs, query = '' } = request
  const { n, max_tokens, stream, stream_options, user } = sent.value
  const [prompt = ''] = inputs
  const messages = [{ role: 'user', content: generates ? String(prompt) : endpoint }]
  const settings = generates
    ? { n, max_tokens: max_tokens ?? DEFAULT_MAX_TOKENS, stream, stream_options }
    : { max_tokens: 1 }
  const body = { model: request.model, messages, user, ...settings }
  const context = await lookUp(meter.services, await meter.measure({ endpoint: 'chat', body, tenant }, at, model), {
    tenant,
    at,
    labels: {},
  })

  const texts = inputs.filter((input) => typeof input === 'string')
  const ids = inputs.reduce((sum, input) => sum + (typeof input === 'string' ? 0 : input.length), 0)
  const countOf = async (text: string): Promise<number> => (await meter.tokenize({ model: model.name, text })).length
  const ofTexts = texts.length === 0 ? 0 : generates ? context.promptTokens : await countOf(texts.join('\n'))
  const count = ids + ofTexts + inputs.length * (await countOf(query))
  // No token is shorter than a byte.
  const bytesOfText = texts.reduce(
    (sum, text) => sum + Buffer.byteLength(text),
    inputs.length * Buffer.byteLength(query),
  )
  const call = new RawCall(
    meter.services,
    { ...context, ownCount: { count, estimated: texts.length > 0 } },
    endpoint,
    request,
  )
  const most = (model.tokenizer.embedded ? ids + bytesOfText : count) + inputs.length * FRAME_TOKENS[endpoint]
  call.maxInputTokens = Math.min(most, model.engine.contextTokens ?? Infinity)
  return call
}

const variants = { generating: new WeakMap<Model, Model>(), scoring: new WeakMap<Model, Model>() }

/** The model with no template, and a cache apart from its chats'. A batch is not cached, nor held to one context. */
function variantOf(model: Model, generates: boolean): Model {
  const known = generates ? variants.generating : variants.scoring
  if (!known.has(model)) {
    const policy = generates ? model.policy : presetFor('none', model.name)
    const engine = generates ? model.engine : { ...model.engine, contextTokens: undefined }
    const keySpace = `raw ${policySignature(policy)}\n${model.cacheName}`
    known.set(model, { ...model, template: undefined, policy, engine, keySpace })
  }
  return known.get(model) as Model
}

export class RawCall extends MeteredCall {
  readonly endpoint: RawEndpoint
  readonly #members: string
  readonly #cacheSalt: string

  constructor(services: Services, context: CallContext, endpoint: RawEndpoint, { members }: RawRequest) {
    super(services, context, undefined)
    this.endpoint = endpoint
    this.#members = members
    this.#cacheSalt = services.secretsOf(context.tenant).cacheSalt
  }

  readonly codecFor = (context: ReplyContext): Codec => rawCodec(this.endpoint, context)

  /** A fallback may be another model, whose vectors would not compare, or an engine that keeps no tenants apart. */
  sendOptions(hasFallback: boolean): SendOptions {
    const mayFallBack = this.endpoint === 'completions' && this.context.model.endpoints !== undefined
    const write = (options: EngineOptions): Buffer[] => this.engineChunks(options)
    return { path: `/${this.endpoint}`, write: hasFallback && !mayFallBack ? undefined : write }
  }

  override engineChunks({ model: name, cacheSalt }: EngineOptions = {}): Buffer[] {
    const { model, conversation } = this.context
    const { max_tokens: asked, stream } = conversation.body.value
    this.isolated = (cacheSalt ?? model.engine.honoursCacheSalt) === true
    const own: Record<string, unknown> = {
      model: name ?? model.name,
      cache_salt: this.isolated ? this.#cacheSalt : undefined,
    }
    if (this.endpoint === 'completions') own.max_tokens = Math.min(asked as number, this.maxOutputTokens ?? Infinity)
    if (stream === true) {
      const { kind } = model.engine
      const running = kind === 'vllm' || kind === 'sglang' || undefined
      const stream_options = { include_usage: true, continuous_usage_stats: running }
      Object.assign(own, { stream, stream_options, timings_per_token: kind === 'llama.cpp' || undefined })
    }
    return [Buffer.from(`${JSON.stringify(own).slice(0, -1)}${this.#members}}`)]
  }

  override async settleWith(...settlement: Parameters<MeteredCall['settleWith']>): Promise<Receipt> {
    return this.#asRaw(await super.settleWith(...settlement))
  }

  override async provisionalWith(...counts: Parameters<MeteredCall['provisionalWith']>): Promise<Receipt> {
    return this.#asRaw(await super.provisionalWith(...counts))
  }

  /** A miss of the stand-in has no path in the real request, and a batch has no cache to miss. */
  #asRaw(receipt: Receipt): Receipt {
    const { miss } = receipt
    if (this.endpoint !== 'completions') {
      receipt.missReason = 'none'
      delete receipt.miss
    } else if (miss?.path) miss.path = 'prompt'
    return Object.assign(receipt, { endpoint: this.endpoint as CallEndpoint })
  }
}

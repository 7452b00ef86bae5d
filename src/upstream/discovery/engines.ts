// The routes on which llama.cpp, vLLM, SGLang, Ollama and Dynamo describe themselves.
import { dirname, isAbsolute, join } from 'node:path'
import * as v from 'valibot'
import { FILES } from '../../tokenizer/files.ts'
import type { EngineKind, EngineProfile } from '../profile.ts'

/** What a replica says of one model. */
export interface ModelDescription extends EngineProfile {
  /** Where its tokenizer may be found: Hugging Face ids and paths, the likeliest first. */
  readonly tokenizers?: readonly string[] | undefined
  /** Jinja source, or the path of a file that holds it. */
  readonly template?: string | undefined
  readonly templateVariables?: Readonly<Record<string, string>> | undefined
  /** The base model of an adapter. */
  readonly adapterOf?: string | undefined
  /** The name that a call must give, where that is not the one that is listed. */
  readonly sendAs?: string | undefined
  /** Set where any question about it would load it. */
  readonly unloaded?: boolean | undefined
}

export interface Description {
  readonly kind: EngineKind | undefined
  /** What holds for all its models. */
  readonly engine: EngineProfile
  readonly models: ReadonlyMap<string, ModelDescription>
  /** Its data-parallel ranks, each of which has a cache of its own. */
  readonly ranks?: number | undefined
  /** The size of one rank's cache. */
  readonly cacheTokens?: number | undefined
  /** How many calls it runs at once. */
  readonly slots?: number | undefined
  /** Set where a route failed that may answer later. */
  readonly incomplete?: boolean | undefined
}

/** Gives a route's answer if it has this shape. One that does not is logged, and an absent route is not. */
export type Read = <T>(path: string, schema: v.GenericSchema<unknown, T>, body?: object) => Promise<T | undefined>
type Describe = (
  read: Read,
  listed: readonly ListedModel[],
  earlier: Description | undefined,
) => Promise<Omit<Description, 'kind'> | undefined>
export type ListedModel = v.InferOutput<typeof listedModel>

const MAX_RANKS = 1024
const count = v.pipe(v.number(), v.safeInteger(), v.minValue(1))
const text = v.nullish(v.string())
const flag = v.nullish(v.boolean())
const shortText = v.pipe(v.string(), v.maxLength(100))
export const lenient = <T>(schema: v.GenericSchema<unknown, T>): v.GenericSchema<unknown, T | undefined> =>
  v.fallback(v.optional(schema), undefined)
export const listedModel = v.object({
  id: v.pipe(v.string(), v.nonEmpty()),
  owned_by: lenient(v.string()),
  root: lenient(v.string()),
  parent: lenient(v.string()),
  max_model_len: lenient(count),
  status: lenient(v.object({ value: v.string() })),
})

/** An adapter is described as its base model is. */
export function byId(
  listed: readonly ListedModel[],
  describe: (model: ListedModel) => ModelDescription,
): Description['models'] {
  const entry = (model: ListedModel): [string, ModelDescription] => {
    const base = listed.find(({ id }) => id === model.parent && id !== model.id)
    return [model.id, base ? { ...describe(base), adapterOf: base.id } : describe(model)]
  }
  return new Map(listed.map(entry))
}

function isAtLeast(version: string, least: readonly number[]): boolean {
  const numbers = /^v?(\d+)\.(\d+)\.(\d+)/.exec(version)?.slice(1).map(Number) ?? []
  return (least.map((wanted, index) => (numbers[index] ?? -1) - wanted).find(Boolean) ?? 0) >= 0
}

const modalitiesOf = (image: unknown, audio: unknown): string[] => [
  ...(image ? ['image'] : []),
  ...(audio ? ['audio'] : []),
]

const llamaProps = v.object({
  default_generation_settings: v.object({ n_ctx: v.nullish(v.pipe(v.number(), v.safeInteger(), v.minValue(0))) }),
  build_info: v.nullish(shortText),
  role: lenient(v.string()),
  total_slots: lenient(count),
  model_path: text,
  chat_template: text,
  bos_token: text,
  eos_token: text,
  modalities: v.nullish(v.object({ vision: flag, audio: flag })),
})

/** It names no tokenizer. One may lie beside its model, or be that of the repository which its GGUF was made from. */
function llamaModel(props: v.InferOutput<typeof llamaProps>, id: string): ModelDescription {
  const { model_path: path, modalities, chat_template: template } = props
  const beside = path && isAbsolute(path) ? [join(dirname(path), FILES.tokenizer)] : []
  const repository = /^([\w.-]+\/[\w.-]+?)(?:-GGUF)?(?::\w+)?$/i.exec(id)?.slice(1) ?? []
  return {
    contextTokens: props.default_generation_settings.n_ctx || undefined,
    modalities: modalities ? modalitiesOf(modalities.vision, modalities.audio) : undefined,
    tokenizers: [...beside, ...(/\.gguf$/i.test(id) ? [] : repository)],
    template: template || undefined,
    templateVariables: { bos_token: props.bos_token ?? '', eos_token: props.eos_token ?? '' },
  }
}

/** Its slots do not tell the size of its cache, since it may also keep prompts in host memory. */
const llamaCpp: Describe = async (read, listed) => {
  const props = await read('/props', llamaProps)
  if (!props) return undefined
  const engine = { version: props.build_info ?? undefined, blockTokens: 1, honoursCacheSalt: false }
  if (props.role !== 'router' && !listed.some(({ status }) => status)) {
    const { contextTokens, modalities } = llamaModel(props, '')
    const models = byId(listed, ({ id }) => llamaModel(props, id))
    return { engine: { ...engine, contextTokens, modalities }, models, slots: props.total_slots }
  }
  // In router mode a request that names a model loads it, and may unload another.
  const describe = async ({ id, status }: ListedModel): Promise<[string, ModelDescription]> => {
    const path = `/props?model=${encodeURIComponent(id)}&autoload=false`
    const own = status?.value === 'loaded' ? await read(path, llamaProps) : undefined
    return [id, own ? llamaModel(own, id) : { unloaded: true }]
  }
  return { engine, models: new Map(await Promise.all(listed.map(describe))) }
}

const VLLM_SALTS_FROM = [0, 9, 0]
const VLLM_REPORTS_ZERO_FROM = [0, 23, 1]
const versioned = v.object({ version: shortText })

const vllm: Describe = async (read, listed) => {
  const { version } = (await read('/version', versioned)) ?? {}
  if (version === undefined) return undefined
  const metrics = (await read('/metrics', v.string())) ?? ''
  // Any server may have a version.
  if (listed[0]?.owned_by !== 'vllm' && !/^vllm:/m.test(metrics)) return undefined
  const configs = [...metrics.matchAll(/^vllm:cache_config_info\{(.*)\}/gm)].map(([, labels]) => labels as string)
  const label = (name: string, labels = configs[0] ?? ''): string | undefined =>
    new RegExp(`(?:^|,)${name}="([^"]*)"`).exec(labels)?.[1]
  const size = (name: string): number | undefined => v.parse(lenient(count), Number(label(name)))
  const blockTokens = size('block_size')
  const caching = /^(True|False)$/.exec(label('enable_prefix_caching') ?? '')?.[1]
  const ranks = Math.min(MAX_RANKS, new Set(configs.map((labels) => label('engine', labels))).size || 1)
  // The number of blocks is the sum over its ranks.
  const cacheTokens = size('kv_cache_size_tokens') ?? ((size('num_gpu_blocks') ?? 0) * (blockTokens ?? 0)) / ranks
  const template = (await read('/tokenizer_info', v.object({ chat_template: lenient(v.string()) })))?.chat_template
  return {
    engine: {
      version,
      blockTokens,
      caches: caching ? caching === 'True' : undefined,
      honoursCacheSalt: isAtLeast(version, VLLM_SALTS_FROM),
      omitsZeroCount: (isAtLeast(version, [0, 1, 0]) && !isAtLeast(version, VLLM_REPORTS_ZERO_FROM)) || undefined,
    },
    models: byId(listed, ({ root, id, max_model_len }) => ({
      contextTokens: max_model_len,
      tokenizers: [root ?? id],
      template,
    })),
    ranks,
    cacheTokens: Number(label('kv_offloading_size')) > 0 ? undefined : cacheTokens || undefined,
  }
}

const SGLANG_SALTS_FROM = [0, 5, 6]
const sglangServer = v.object({
  version: shortText,
  model_path: text,
  tokenizer_path: text,
  revision: text,
  chat_template: text,
  context_length: v.nullish(count),
  page_size: v.nullish(count),
  disable_radix_cache: flag,
  enable_cache_report: flag,
  hicache_storage_backend: text,
  reasoning_parser: text,
  enable_hierarchical_cache: flag,
  dp_size: lenient(v.pipe(count, v.maxValue(MAX_RANKS))),
  max_total_num_tokens: lenient(count),
})

const sglang: Describe = async (read, listed) => {
  const server = (await read('/server_info', sglangServer)) ?? (await read('/get_server_info', sglangServer))
  if (!server) return undefined
  const model = await read('/model_info', v.object({ has_image_understanding: flag, has_audio_understanding: flag }))
  const named = server.tokenizer_path ?? server.model_path
  const tokenizer = named && server.revision && !isAbsolute(named) ? `${named}@${server.revision}` : named
  const models = byId(listed, ({ max_model_len }) => ({
    contextTokens: max_model_len ?? server.context_length ?? undefined,
    tokenizers: tokenizer ? [tokenizer] : [],
    template: server.chat_template ?? undefined,
  }))
  // It lists an adapter by its bare name, and serves that name with the base model.
  const qualified = ([id, one]: [string, ModelDescription]): [string, ModelDescription] => [
    id,
    one.adapterOf === undefined ? one : { ...one, sendAs: `${one.adapterOf.replaceAll(':', '_')}:${id}` },
  ]
  return {
    engine: {
      version: server.version,
      modalities: model && modalitiesOf(model.has_image_understanding, model.has_audio_understanding),
      thinks: server.reasoning_parser ? true : undefined,
      blockTokens: server.page_size ?? undefined,
      caches: server.disable_radix_cache == null ? undefined : !server.disable_radix_cache,
      reportsCache: server.enable_cache_report ?? undefined,
      // The salt does not reach its external storage.
      honoursCacheSalt: isAtLeast(server.version, SGLANG_SALTS_FROM) && !server.hicache_storage_backend,
    },
    models: new Map([...models].map(qualified)),
    ranks: server.dp_size,
    cacheTokens: server.enable_hierarchical_cache ? undefined : server.max_total_num_tokens,
  }
}

const ollamaModel = v.object({
  capabilities: v.nullish(v.array(v.string())),
  parameters: text,
  model_info: v.nullish(v.record(v.string(), v.unknown())),
})

export const ollamaLoaded = v.object({
  models: v.array(v.object({ name: v.string(), context_length: lenient(v.number()) })),
})

/** Its templates are Go's, and it has no route that counts, so neither those nor a tokenizer can be taken from it. */
const ollama: Describe = async (read, listed, earlier) => {
  const { version } = (await read('/api/version', versioned)) ?? {}
  if (version === undefined) return undefined
  const loaded = (await read('/api/ps', ollamaLoaded))?.models
  const describe = async ({ id }: ListedModel): Promise<[string, ModelDescription]> => {
    const {
      capabilities: can,
      parameters,
      model_info: info,
    } = (await read('/api/show', ollamaModel, { model: id })) ?? {}
    const trainedTokens = v.parse(lenient(count), info?.[`${info['general.architecture']}.context_length`])
    // It chooses the context as it loads a model, so until then only the model's own parameter tells.
    const contextTokens =
      loaded?.find(({ name }) => name === id)?.context_length ||
      Number(/^num_ctx\s+(\d+)/m.exec(parameters ?? '')?.[1]) ||
      earlier?.models.get(id)?.contextTokens
    const modalities = can ? modalitiesOf(can.includes('vision'), can.includes('audio')) : undefined
    return [id, { contextTokens, trainedTokens, modalities, thinks: can?.includes('thinking') }]
  }
  return {
    engine: { version, blockTokens: 1, honoursCacheSalt: false },
    models: new Map(await Promise.all(listed.map(describe))),
  }
}

const dynamoHealth = v.object({ instances: lenient(v.array(v.object({ component: text, endpoint: text }))) })

/** Its frontend routes among workers of its own, so to us it is one replica with all their caches. */
const dynamo: Describe = async (read, listed) => {
  if (listed[0]?.owned_by !== 'nvidia') return undefined
  const metrics = (await read('/metrics', v.string())) ?? ''
  if (!/^(?:# TYPE )?dynamo_frontend_/m.test(metrics)) return undefined
  const gauge = (name: string, id = listed[0]?.id): number | undefined => {
    const opening = `dynamo_frontend_model_${name}{model=${JSON.stringify(id)}`
    const line = metrics.split('\n').find((one) => one.startsWith(opening))
    return v.parse(lenient(count), Number(line?.split(' ').at(-1)))
  }
  const { instances = [] } = (await read('/health', dynamoHealth)) ?? {}
  const workers = instances.filter(({ endpoint }) => endpoint === 'generate')
  const isUniform = listed.length === 1 && new Set(workers.map(({ component }) => component)).size === 1
  const cacheTokens = workers.length * (gauge('total_kv_blocks') ?? 0) * (gauge('kv_cache_block_size') ?? 0)
  return {
    engine: { honoursCacheSalt: false },
    models: byId(listed, ({ id }) => ({
      contextTokens: gauge('context_length', id),
      blockTokens: gauge('kv_cache_block_size', id),
    })),
    cacheTokens: (isUniform && cacheTokens) || undefined,
  }
}

export const DESCRIBERS: Record<EngineKind, Describe> = { 'llama.cpp': llamaCpp, sglang, ollama, vllm, dynamo }

// The routes on which llama.cpp, vLLM, SGLang and Ollama describe themselves.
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
}

export interface Description {
  readonly kind: EngineKind | undefined
  /** What holds for all its models. */
  readonly engine: EngineProfile
  readonly models: ReadonlyMap<string, ModelDescription>
}

/** Gives a route's answer if it has this shape. One that does not is logged, and an absent route is not. */
export type Read = <T>(path: string, schema: v.GenericSchema<unknown, T>, body?: object) => Promise<T | undefined>
type Describe = (read: Read, listed: readonly ListedModel[]) => Promise<Omit<Description, 'kind'> | undefined>
export type ListedModel = v.InferOutput<typeof listedModel>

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
  max_model_len: lenient(count),
})

export function byId(
  listed: readonly ListedModel[],
  describe: (model: ListedModel) => ModelDescription,
): Description['models'] {
  return new Map(listed.map((model) => [model.id, describe(model)]))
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
  model_path: text,
  chat_template: text,
  bos_token: text,
  eos_token: text,
  modalities: v.nullish(v.object({ vision: flag, audio: flag })),
})

/** It names no tokenizer. One may lie beside its model, or be that of the repository which its GGUF was made from. */
const llamaCpp: Describe = async (read, listed) => {
  const props = await read('/props', llamaProps)
  if (!props) return undefined
  const { model_path: path, modalities, chat_template: template } = props
  const beside = path && isAbsolute(path) ? [join(dirname(path), FILES.tokenizer)] : []
  const repository = (id: string): string[] => /^([\w.-]+\/[\w.-]+?)(?:-GGUF)?(?::\w+)?$/i.exec(id)?.slice(1) ?? []
  return {
    engine: {
      version: props.build_info ?? undefined,
      contextTokens: props.default_generation_settings.n_ctx || undefined,
      modalities: modalities ? modalitiesOf(modalities.vision, modalities.audio) : undefined,
      blockTokens: 1,
      honoursCacheSalt: false,
    },
    models: byId(listed, ({ id }) => ({
      tokenizers: [...beside, ...(/\.gguf$/i.test(id) ? [] : repository(id))],
      template: template || undefined,
      templateVariables: { bos_token: props.bos_token ?? '', eos_token: props.eos_token ?? '' },
    })),
  }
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
  const labels = /^vllm:cache_config_info\{(.*)\}/m.exec(metrics)?.[1] ?? ''
  const blockTokens = Number(/(?:^|,)block_size="(\d{1,7})"/.exec(labels)?.[1]) || undefined
  const caching = /(?:^|,)enable_prefix_caching="(True|False)"/.exec(labels)?.[1]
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
})

const sglang: Describe = async (read, listed) => {
  const server = (await read('/server_info', sglangServer)) ?? (await read('/get_server_info', sglangServer))
  if (!server) return undefined
  const model = await read('/model_info', v.object({ has_image_understanding: flag, has_audio_understanding: flag }))
  const named = server.tokenizer_path ?? server.model_path
  const tokenizer = named && server.revision && !isAbsolute(named) ? `${named}@${server.revision}` : named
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
    models: byId(listed, ({ max_model_len }) => ({
      contextTokens: max_model_len ?? server.context_length ?? undefined,
      tokenizers: tokenizer ? [tokenizer] : [],
      template: server.chat_template ?? undefined,
    })),
  }
}

const ollamaModel = v.object({
  capabilities: v.nullish(v.array(v.string())),
  parameters: text,
  model_info: v.nullish(v.record(v.string(), v.unknown())),
})

/** Its templates are Go's, and it has no route that counts, so neither those nor a tokenizer can be taken from it. */
const ollama: Describe = async (read, listed) => {
  const { version } = (await read('/api/version', versioned)) ?? {}
  if (version === undefined) return undefined
  const describe = async ({ id }: ListedModel): Promise<[string, ModelDescription]> => {
    const {
      capabilities: can,
      parameters,
      model_info: info,
    } = (await read('/api/show', ollamaModel, { model: id })) ?? {}
    const trained = info?.[`${info['general.architecture']}.context_length`]
    const contextTokens =
      Number(/^num_ctx\s+(\d+)/m.exec(parameters ?? '')?.[1]) || (v.is(count, trained) ? trained : undefined)
    const modalities = can ? modalitiesOf(can.includes('vision'), can.includes('audio')) : undefined
    return [id, { contextTokens, modalities, thinks: can?.includes('thinking') }]
  }
  return {
    engine: { version, blockTokens: 1, honoursCacheSalt: false },
    models: new Map(await Promise.all(listed.map(describe))),
  }
}

export const DESCRIBERS: Record<EngineKind, Describe> = { 'llama.cpp': llamaCpp, sglang, ollama, vllm }

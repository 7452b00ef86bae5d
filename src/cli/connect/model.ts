import { Agent } from 'undici'
import * as v from 'valibot'
import { CachemeterError } from '../../errors.ts'
import { findModelKey, isPattern, matchesPattern } from '../../meter/model-patterns.ts'
import type { UpstreamOptions } from '../../scheduler/engine.ts'
import { EngineClient } from '../../upstream/client.ts'
import { describeReplica } from '../../upstream/discovery/describe.ts'
import type { Description } from '../../upstream/discovery/engines.ts'
import { agreed } from '../../upstream/discovery/learn.ts'
import type { Config } from '../config.ts'
import { type AgentModel, KEY_VARIABLE } from './agents.ts'

export interface ModelQuery {
  readonly config: Config | undefined
  readonly origin: string
  readonly asked: string | undefined
  readonly ownNames: readonly string[] | undefined
}

const TIMEOUT_MS = 5000
const SILENT = { debug() {}, info() {}, warn() {}, error() {} }

const listedModels = v.object({
  data: v.array(
    v.object({
      id: v.string(),
      context_length: v.nullish(v.number()),
      capabilities: v.object({ image_input: v.object({ supported: v.boolean() }) }),
    }),
  ),
})

/** The model for an agent: by the gateway's settings and its engine, or without those by the running gateway. */
export function chooseModel(query: ModelQuery): Promise<AgentModel> {
  return query.config ? fromSettings(query.config, query) : fromGateway(query)
}

function noModel(why: string): CachemeterError {
  return new CachemeterError('invalid_config', `${why}: name a model with --model`)
}

async function fromSettings(
  { models, upstream: shared }: Config,
  { asked, ownNames }: ModelQuery,
): Promise<AgentModel> {
  const all = models ?? { '*': {} }
  const keys = Object.keys(all)
  const upstreamOf = (key: string): UpstreamOptions | undefined => all[key]?.upstream ?? shared
  const ownKeys = (ownNames ?? []).map((name) => findModelKey(keys, name))
  // The engine would not know an agent's own names, unless they are mapped or the settings were written for them.
  const servesOwn = (key: string | undefined): boolean => key !== undefined && (key !== '*' || !!upstreamOf(key)?.model)
  const keepsOwn = models !== undefined && asked === undefined && ownKeys.length > 0 && ownKeys.every(servesOwn)
  const usual = keys.find((key) => !isPattern(key)) ?? keys[0]
  const key = asked !== undefined ? findModelKey(keys, asked) : keepsOwn ? ownKeys[0] : usual
  if (key === undefined) {
    const served = `the settings serve ${keys.join(', ') || 'no model'}`
    throw new CachemeterError(
      'invalid_config',
      asked === undefined ? served : `${served}, and not ${JSON.stringify(asked)}`,
    )
  }

  const upstream = upstreamOf(key)
  const description = upstream && (await describe(upstream))
  let name = asked ?? key
  if (asked === undefined && !keepsOwn && isPattern(key)) {
    const served = models && upstream?.model
    const candidates = served ? [served, key.replaceAll('*', served)] : [...(description?.models.keys() ?? [])]
    name = candidates.find((id) => matchesPattern(key, id)) ?? ''
    if (name === '') throw noModel(`the engine lists no model for ${key}, or does not answer`)
  }
  const [, learned] = agreed([description], upstream?.model ?? name)
  const { contextTokens = learned.contextTokens, modalities = learned.modalities } = all[key] ?? {}
  return { name: keepsOwn ? undefined : name, contextTokens, readsImages: modalities?.includes('image') }
}

async function describe({ urls: [url = ''], apiKeyEnv }: UpstreamOptions): Promise<Description | undefined> {
  const dispatcher = new Agent()
  const apiKey = apiKeyEnv && process.env[apiKeyEnv]?.trim()
  try {
    return await describeReplica(new EngineClient(url, { dispatcher, apiKey, timeoutMs: TIMEOUT_MS }), SILENT)
  } finally {
    await dispatcher.destroy()
  }
}

async function fromGateway({ origin, asked, ownNames }: ModelQuery): Promise<AgentModel> {
  const key = process.env[KEY_VARIABLE]?.trim()
  const get = async (path: string): Promise<unknown> => {
    if (!key) return undefined
    const options = { headers: { authorization: `Bearer ${key}` }, signal: AbortSignal.timeout(TIMEOUT_MS) }
    return fetch(`${origin}/v1/models${path}`, options)
      .then((response) => response.json())
      .catch(() => undefined)
  }
  const named = async (name: string): Promise<unknown> => ({ data: [await get(`/${encodeURIComponent(name)}`)] })
  const first = (list: unknown): v.InferOutput<typeof listedModels>['data'][number] | undefined =>
    v.is(listedModels, list) ? list.data[0] : undefined
  const listed = first(await (asked === undefined ? get('') : named(asked)))
  const name = asked ?? listed?.id
  if (name === undefined && !ownNames) {
    throw noModel(
      key
        ? `${origin} lists no model for this key, or does not answer`
        : `neither --config nor ${KEY_VARIABLE} is given`,
    )
  }
  const model = listed ?? (name === undefined ? first(await named(ownNames?.[0] as string)) : undefined)
  return {
    name,
    contextTokens: model?.context_length ?? undefined,
    readsImages: model?.capabilities.image_input.supported,
  }
}

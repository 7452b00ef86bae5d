// Asks an engine what it is. Nothing here asks it to generate.
import * as v from 'valibot'
import { CachemeterError, messageOf } from '../../errors.ts'
import type { EngineClient } from '../client.ts'
import type { GatewayLog } from '../log.ts'
import type { EngineKind } from '../profile.ts'
import { byId, DESCRIBERS, type Description, type ListedModel, lenient, listedModel, type Read } from './engines.ts'

/** A failure that says nothing of the settings: the engine may be starting. */
export class EngineDown extends CachemeterError {}

const TIMEOUT_MS = 5000
const KINDS = Object.keys(DESCRIBERS) as EngineKind[]
const OWNERS = new Map<unknown, EngineKind>([
  ['llamacpp', 'llama.cpp'],
  ['vllm', 'vllm'],
  ['sglang', 'sglang'],
  ['library', 'ollama'],
])

export async function listModels(client: EngineClient): Promise<ListedModel[]> {
  const failure = (reason: unknown): string => `cannot list the models of ${client.url}: ${reason}`
  const { status, value } = await client
    .ask(`${client.base}/models`, undefined, AbortSignal.timeout(TIMEOUT_MS))
    .catch((cause) => {
      throw new EngineDown('upstream_error', failure(messageOf(cause) || cause.code), { cause })
    })
  if (status >= 500) throw new EngineDown('upstream_error', failure(`it answered with status ${status}`))
  const list = v.safeParse(v.object({ data: v.array(lenient(listedModel)) }), value)
  if (status === 200 && list.success) return list.output.data.filter((model) => model !== undefined)
  const reasons: Record<number, string> = {
    200: 'its answer is not a list of models',
    401: 'it wants a valid key (status 401)',
    403: 'it wants a valid key (status 403)',
    404: 'it answered 404, and a base URL usually ends in /v1',
  }
  throw new CachemeterError('upstream_error', failure(reasons[status] ?? `it answered with status ${status}`))
}

/** The models that Ollama holds in memory, each with the context that it was loaded with. */
export type LoadedModels = ReadonlyMap<string, number | undefined>

export async function loadedModels(
  client: EngineClient,
  signal = AbortSignal.timeout(TIMEOUT_MS),
): Promise<LoadedModels | undefined> {
  const { value } = await client.ask(`${client.root}/api/ps`, undefined, signal)
  const model = v.object({ name: v.string(), context_length: lenient(v.number()) })
  const loaded = v.safeParse(v.object({ models: v.array(model) }), value)
  if (!loaded.success) return undefined
  return new Map(loaded.output.models.map(({ name, context_length }) => [name, context_length || undefined]))
}

/** Undefined for a replica that is down. */
export async function describeReplica(client: EngineClient, log: GatewayLog): Promise<Description | undefined> {
  const { url } = client
  const read: Read = async (path, schema, body) => {
    const asking = client.ask(client.root + path, body && JSON.stringify(body), AbortSignal.timeout(TIMEOUT_MS))
    const answer = await asking.catch(() => undefined)
    if (answer?.status !== 200) return undefined
    const parsed = v.safeParse(schema, answer.value ?? answer.text)
    if (!parsed.success) log.warn({ url, route: path }, "the engine's answer about itself is malformed, and is ignored")
    return parsed.success ? parsed.output : undefined
  }
  let listed: ListedModel[]
  try {
    listed = await listModels(client)
  } catch (error) {
    log.warn({ url, problem: messageOf(error) }, 'the engine did not describe itself, so the safe assumptions hold')
    return error instanceof EngineDown ? undefined : { kind: undefined, engine: {}, models: new Map() }
  }

  const owner = OWNERS.get(listed[0]?.owned_by)
  for (const kind of owner ? [owner] : KINDS) {
    const found = await DESCRIBERS[kind](read, listed)
    if (found) return { kind, ...found, engine: { ...found.engine, kind } }
  }
  return { kind: undefined, engine: {}, models: byId(listed, (model) => ({ contextTokens: model.max_model_len })) }
}

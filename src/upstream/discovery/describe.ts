// Asks an engine what it is. Nothing here asks it to generate.
import * as v from 'valibot'
import { CachemeterError, messageOf } from '../../errors.ts'
import type { EngineClient } from '../client.ts'
import type { GatewayLog } from '../log.ts'
import type { EngineKind } from '../profile.ts'
import {
  byId,
  DESCRIBERS,
  type Description,
  type ListedModel,
  lenient,
  listedModel,
  ollamaLoaded,
  type Read,
} from './engines.ts'

/** A failure that says nothing of the settings: the engine may be starting. */
export class EngineDown extends CachemeterError {}

const TIMEOUT_MS = 5000
const KINDS = Object.keys(DESCRIBERS) as EngineKind[]
const OWNERS = new Map<unknown, EngineKind>([
  ['llamacpp', 'llama.cpp'],
  ['vllm', 'vllm'],
  ['sglang', 'sglang'],
  ['library', 'ollama'],
  ['nvidia', 'dynamo'],
])

const listing = v.object({ data: v.array(lenient(listedModel)) })

/** Undefined for what is not a list of models. */
export function readListing(value: unknown): ListedModel[] | undefined {
  const list = v.safeParse(listing, value)
  return list.success ? list.output.data.filter((model) => model !== undefined) : undefined
}

export async function listModels(client: EngineClient): Promise<ListedModel[]> {
  const failure = (reason: unknown): string => `cannot list the models of ${client.url}: ${reason}`
  const { status, value } = await client
    .ask(`${client.base}/models`, undefined, AbortSignal.timeout(TIMEOUT_MS))
    .catch((cause) => {
      throw new EngineDown('upstream_error', failure(messageOf(cause) || cause.code), { cause })
    })
  if (status >= 500) throw new EngineDown('upstream_error', failure(`it answered with status ${status}`))
  const listed = readListing(value)
  if (status === 200 && listed) return listed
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
  const loaded = v.safeParse(ollamaLoaded, value)
  if (!loaded.success) return undefined
  return new Map(loaded.output.models.map(({ name, context_length }) => [name, context_length || undefined]))
}

/** Undefined for a replica that is down. `earlier` is what the same process said before. */
export async function describeReplica(
  client: EngineClient,
  log: GatewayLog,
  earlier?: Description,
): Promise<Description | undefined> {
  const { url } = client
  const failures = new Map<string, string>()
  const read: Read = async (path, schema, body) => {
    const asking = client.ask(client.root + path, body && JSON.stringify(body), AbortSignal.timeout(TIMEOUT_MS))
    const answer = await asking.catch((error) => void failures.set(path, messageOf(error) || error.code))
    if (answer?.status !== 200) {
      const problem = answer && problemWith(answer.status)
      if (problem) failures.set(path, problem)
      return undefined
    }
    const parsed = v.safeParse(schema, answer.value ?? answer.text)
    if (!parsed.success) log.warn({ url, route: path }, "the engine's answer about itself is malformed, and is ignored")
    return parsed.success ? parsed.output : undefined
  }
  let listed: ListedModel[]
  try {
    listed = await listModels(client)
  } catch (error) {
    log.warn(
      { url, problem: messageOf(error) },
      'the engine did not describe itself, so it is assumed to ignore cache_salt',
    )
    return error instanceof EngineDown ? undefined : { kind: undefined, engine: {}, models: new Map() }
  }

  const owner = OWNERS.get(listed[0]?.owned_by)
  let description: Description | undefined
  for (const kind of owner ? [owner] : KINDS) {
    const found = await DESCRIBERS[kind](read, listed, earlier)
    description = found && { kind, ...found, engine: { ...found.engine, kind } }
    if (description) break
  }
  const models = byId(listed, (model) => ({ contextTokens: model.max_model_len }))
  description ??= { kind: undefined, engine: {}, models }
  // A hosted API refuses the key on routes that it does not have.
  const [failure] = [...failures].filter(([, problem]) => owner || problem !== WANTS_KEY)
  if (!failure) return description
  log.warn(
    { url, route: failure[0], problem: failure[1] },
    'the engine described itself only in part, and will be asked again',
  )
  return { ...description, incomplete: true }
}

const WANTS_KEY = 'it wants a valid key: set `apiKeyEnv`, or CACHEMETER_UPSTREAM_KEY with --upstream'

/** Undefined for a status which says that there is no such route. */
function problemWith(status: number): string | undefined {
  if (status === 401 || status === 403) return WANTS_KEY
  return (status >= 500 && status !== 501) || status === 408 || status === 429
    ? `it answered with status ${status}`
    : undefined
}

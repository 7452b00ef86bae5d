import { dirname, join } from 'node:path'
import { HubApiError, type ListFileEntry, listFiles, modelInfo } from '@huggingface/hub'
import { EnvHttpProxyAgent, fetch as undiciFetch } from 'undici'
import { messageOf } from '../errors.ts'
import { expandHome, FILES, readText } from './files.ts'
import { COMMIT, HubCache, hubHome } from './hub-cache.ts'

const DEFAULT_TIMEOUT_SECONDS = 10
const MAX_TIMER_MS = 2 ** 31 - 1

interface Hub {
  hubUrl: string
  fetch: typeof fetch
}

/** Brings a model's tokenizer files into the Hugging Face cache and returns their folder. */
export async function fetchSnapshot(id: string, revision: string): Promise<string> {
  const { env } = process
  const cache = new HubCache(id)
  if (/^(1|on|yes|true)$/i.test(env.HF_HUB_OFFLINE || env.TRANSFORMERS_OFFLINE || '')) {
    const cached = await cache.find(revision)
    if (cached) return cached
    throw new Error(`offline mode (HF_HUB_OFFLINE) is on and ${cache.folder} holds no tokenizer for "${revision}"`)
  }

  const hubUrl = (env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/+$/, '')
  const token = (env.HF_TOKEN || (await readText(expandHome(env.HF_TOKEN_PATH || join(hubHome(), 'token')))))?.trim()
  const timeout = Math.min((Number(env.HF_HUB_DOWNLOAD_TIMEOUT) || DEFAULT_TIMEOUT_SECONDS) * 1000, MAX_TIMER_MS)
  const dispatcher = new EnvHttpProxyAgent({ headersTimeout: timeout, bodyTimeout: timeout })
  const fetchFromHub = (url: string): Promise<unknown> => {
    const authorized = token && new URL(url).origin === new URL(hubUrl).origin
    return undiciFetch(url, { dispatcher, headers: authorized ? { authorization: `Bearer ${token}` } : {} })
  }
  try {
    return await download({ hubUrl, fetch: fetchFromHub as typeof fetch }, cache, id, revision)
  } catch (cause) {
    const reason = explain(cause, Boolean(token))
    const cached = await cache.find(revision)
    if (!cached) throw new Error(reason, { cause })
    process.emitWarning(`Using the cached tokenizer of ${id}, since ${reason}`, 'CachemeterWarning')
    return cached
  } finally {
    await dispatcher.destroy()
  }
}

async function download(hub: Hub, cache: HubCache, id: string, revision: string): Promise<string> {
  const { sha: commit } = await modelInfo({ ...hub, name: id, revision, additionalFields: ['sha'] })
  if (!COMMIT.test(commit)) throw new Error('its answer names no commit')

  const list = async (path?: string): Promise<ListFileEntry[]> => {
    const entries = []
    for await (const entry of listFiles({ ...hub, repo: id, revision: commit, path })) entries.push(entry)
    return entries
  }
  const entries = await list()
  const templates = dirname(FILES.toolTemplate)
  if (entries.some((entry) => entry.path === templates)) entries.push(...(await list(templates)))

  const files = new Map(entries.map((entry) => [entry.path, entry]))
  const vocabulary = files.get(FILES.tokenizer) ?? files.get(FILES.ranks)
  if (!vocabulary) throw new Error(`the model has neither ${FILES.tokenizer} nor ${FILES.ranks}`)
  const add = (entry: ListFileEntry): Promise<void> =>
    cache.add(commit, entry.path, entry.lfs?.oid ?? entry.oid ?? '', async () => {
      const response = await hub.fetch(`${hub.hubUrl}/${id}/resolve/${commit}/${entry.path}`)
      if (!response.ok) throw new HubApiError(response.url, response.status, undefined, `HTTP ${response.status}`)
      return new Uint8Array(await response.arrayBuffer())
    })
  const { tokenizer: _, ranks: __, ...settings } = FILES
  await Promise.all(
    Object.values(settings)
      .flatMap((name) => files.get(name) ?? [])
      .map(add),
  )
  // Last, so that a snapshot with a vocabulary is never missing its template.
  await add(vocabulary)
  await cache.point(revision, commit)
  return cache.snapshot(commit)
}

function explain(error: unknown, hasToken: boolean): string {
  const status = error instanceof HubApiError ? error.statusCode : undefined
  if (status === 401 || status === 403) {
    const remedy = hasToken ? 'check that your token has been given access' : 'set HF_TOKEN if it exists'
    return `the hub refused the model (HTTP ${status}): it is gated, private or misspelled; ${remedy}`
  }
  if (status === 404) return 'the hub has no such model or revision'
  // `fetch` says only "fetch failed", and keeps the reason in its cause.
  return `fetching it from the hub failed: ${messageOf(error instanceof TypeError ? (error.cause ?? error) : error)}`
}

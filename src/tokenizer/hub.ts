import { dirname, join } from 'node:path'
import { EnvHttpProxyAgent, type Response, fetch as undiciFetch } from 'undici'
import { messageOf } from '../errors.ts'
import { expandHome, FILES, readText } from './files.ts'
import { COMMIT, HubCache, hubHome } from './hub-cache.ts'

const DEFAULT_TIMEOUT_SECONDS = 10
const MAX_TIMER_MS = 2 ** 31 - 1

interface Hub {
  hubUrl: string
  /** Rejects with a `HubError` unless the status is a success. */
  get(url: string): Promise<Response>
}

interface HubFile {
  path: string
  oid?: string
  lfs?: { oid: string }
}

class HubError extends Error {
  readonly status: number

  constructor(status: number) {
    super(`HTTP ${status}`)
    this.status = status
  }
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
  const get = async (url: string): Promise<Response> => {
    const authorized = token && new URL(url).origin === new URL(hubUrl).origin
    const headers = authorized ? { authorization: `Bearer ${token}` } : {}
    const response = await undiciFetch(url, { dispatcher, headers })
    if (!response.ok) throw new HubError(response.status)
    return response
  }
  try {
    return await download({ hubUrl, get }, cache, id, revision)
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
  const api = `${hub.hubUrl}/api/models/${id}`
  const info = await hub.get(`${api}/revision/${encodeURIComponent(revision)}?expand=sha`)
  const { sha: commit } = (await info.json()) as { sha: string }
  if (!COMMIT.test(commit)) throw new Error('its answer names no commit')

  const list = (folder = ''): Promise<HubFile[]> => listFiles(hub, `${api}/tree/${commit}${folder && `/${folder}`}`)
  const entries = await list()
  const templates = dirname(FILES.toolTemplate)
  if (entries.some((entry) => entry.path === templates)) entries.push(...(await list(templates)))

  const files = new Map(entries.map((entry) => [entry.path, entry]))
  const vocabulary = files.get(FILES.tokenizer) ?? files.get(FILES.ranks)
  if (!vocabulary) throw new Error(`the model has neither ${FILES.tokenizer} nor ${FILES.ranks}`)
  const add = (entry: HubFile): Promise<void> =>
    cache.add(commit, entry.path, entry.lfs?.oid ?? entry.oid ?? '', async () => {
      const response = await hub.get(`${hub.hubUrl}/${id}/resolve/${commit}/${entry.path}`)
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

/** A long list comes in pages, each of which links to the next. */
async function listFiles(hub: Hub, url: string): Promise<HubFile[]> {
  const response = await hub.get(url)
  const files = (await response.json()) as HubFile[]
  const next = /<([^>]+)>;\s*rel="next"/.exec(response.headers.get('link') ?? '')?.[1]
  return next ? [...files, ...(await listFiles(hub, next))] : files
}

function explain(error: unknown, hasToken: boolean): string {
  const status = error instanceof HubError ? error.status : undefined
  if (status === 401 || status === 403) {
    const remedy = hasToken ? 'check that your token has been given access' : 'set HF_TOKEN if it exists'
    return `the hub refused the model (HTTP ${status}): it is gated, private or misspelled; ${remedy}`
  }
  if (status === 404) return 'the hub has no such model or revision'
  // `fetch` says only "fetch failed", and keeps the reason in its cause.
  return `fetching it from the hub failed: ${messageOf(error instanceof TypeError ? (error.cause ?? error) : error)}`
}

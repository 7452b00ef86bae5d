import type { EngineClient } from '../upstream/client.ts'
import { describeReplica, type LoadedModels, loadedModels, readListing } from '../upstream/discovery/describe.ts'
import type { Description } from '../upstream/discovery/engines.ts'
import type { GatewayLog } from '../upstream/log.ts'

const [FIRST_RETRY_MS, LAST_RETRY_MS] = [2000, 300_000]

/** One URL of an upstream: what it says of itself, and when to ask again. It serves one replica, or one for each rank. */
export class Host {
  readonly client: EngineClient
  /** Undefined until it has answered. */
  description: Description | undefined
  /** Whether it has been seen to count cached tokens since it last stopped. */
  counting: { reportsCache: boolean } = { reportsCache: false }
  /** For an engine that loads models on demand: those that it holds. */
  loaded: LoadedModels | undefined
  readonly #log: GatewayLog
  readonly #onUnload: (model: string) => void
  /** Whether the description is of the process that runs now. */
  #isCurrent = false
  #listing: string | undefined
  #askAgainAt = Infinity
  #retryMs = FIRST_RETRY_MS

  constructor(client: EngineClient, log: GatewayLog, onUnload: (model: string) => void) {
    this.client = client
    this.#log = log
    this.#onUnload = onUnload
  }

  /** Says whether it answered. If it does not, or only in part, what it last said holds. */
  async describe(): Promise<boolean> {
    const earlier = this.#isCurrent ? this.description : undefined
    const description = await describeReplica(this.client, this.#log, earlier)
    if (!description) this.#askAgainAt = 0
    else if (description.incomplete) this.askAgainLater()
    if (description && !(description.incomplete && earlier && !earlier.incomplete)) this.description = description
    this.#isCurrent ||= description !== undefined
    return description !== undefined
  }

  askAgainLater(): void {
    if (this.#askAgainAt !== Infinity) return
    this.#askAgainAt = Date.now() + this.#retryMs
    this.#retryMs = Math.min(LAST_RETRY_MS, 2 * this.#retryMs)
  }

  /** It may come back as another version, or with another model. */
  stopped(): void {
    this.loaded = undefined
    this.counting = { reportsCache: false }
    this.#isCurrent = false
    this.#askAgainAt = 0
    this.#retryMs = FIRST_RETRY_MS
  }

  /** A health check, which also shows whether it is time to describe the host again. */
  async check(signal: AbortSignal): Promise<{ status: number; changed: boolean }> {
    const { status, value } = await this.client.ask(`${this.client.base}/models`, undefined, signal)
    if (status >= 500) return { status, changed: false }
    const listed = readListing(value)
    if (this.description?.kind === 'ollama') await this.watchLoaded(signal)
    else if (listed?.some((model) => model.status)) {
      const held = listed.filter((model) => model.status?.value === 'loaded')
      this.#noteLoaded(new Map(held.map(({ id }) => [id, undefined])))
    }
    // Models and adapters come and go while an engine runs. An unknown host's list may differ from one answer to the next.
    const ids = this.description?.kind && listed?.map(({ id }) => id).sort()
    const listing = ids && JSON.stringify([ids, [...(this.loaded ?? [])].sort()])
    // A model may have come between the description and the first check.
    const isNew = (id: string): boolean => !this.description?.models.has(id) || this.loaded?.has(id) === true
    const differs = this.#listing === undefined ? ids?.some(isNew) : listing !== undefined && listing !== this.#listing
    const changed = differs || Date.now() >= this.#askAgainAt
    this.#listing = listing ?? this.#listing
    if (changed) this.#askAgainAt = Infinity
    return { status, changed }
  }

  /** Ollama drops a model that is idle, and its cache with it. */
  async watchLoaded(signal?: AbortSignal): Promise<LoadedModels | undefined> {
    const loaded = await loadedModels(this.client, signal)
    if (loaded) this.#noteLoaded(loaded)
    return loaded
  }

  #noteLoaded(loaded: LoadedModels): void {
    for (const model of this.loaded?.keys() ?? []) if (!loaded.has(model)) this.#onUnload(model)
    this.loaded = loaded
  }
}

export interface HealthOptions {
  /** Asks a replica something cheap, and gives the status of its answer. */
  probe(url: string, signal: AbortSignal): Promise<number>
  /** `silent` is a replica that did not answer in time, which may only be busy. One that is `down` has stopped. */
  onChange?: ((url: string, state: ReplicaState) => void) | undefined
  /** Left out: 2 seconds. */
  intervalMs?: number | undefined
}

export type ReplicaState = 'up' | 'silent' | 'down'

const INTERVAL_MS = 2000
/** An engine under load answers slowly, and taking it out would throw its cache away. */
const PROBE_TIMEOUT_MS = 5000
/** A server that drops each connection would otherwise be probed without end. */
const MAX_PROBES_AN_INTERVAL = 8

/** Which replicas answer. Only a probe decides that: a failed call may be the call's own fault. */
export class Health {
  readonly #options: HealthOptions
  readonly #states = new Map<string, ReplicaState>()
  readonly #probes = new Map<string, AbortController>()
  readonly #probed = new Map<string, number>()
  readonly #timer: NodeJS.Timeout
  #closed = false

  constructor(urls: readonly string[], options: HealthOptions) {
    this.#options = options
    const checkAll = (): void => {
      this.#probed.clear()
      for (const url of urls) this.suspect(url)
    }
    this.#timer = setInterval(checkAll, options.intervalMs ?? INTERVAL_MS).unref()
    checkAll()
  }

  isUp(url: string): boolean {
    return (this.#states.get(url) ?? 'up') === 'up'
  }

  /** Probes a replica now, unless a probe is on its way. */
  suspect(url: string): void {
    const probed = this.#probed.get(url) ?? 0
    if (this.#closed || this.#probes.has(url) || probed >= MAX_PROBES_AN_INTERVAL) return
    this.#probed.set(url, probed + 1)
    void this.#check(url)
  }

  close(): void {
    this.#closed = true
    clearInterval(this.#timer)
    for (const probe of this.#probes.values()) probe.abort()
  }

  async #check(url: string): Promise<void> {
    const probe = new AbortController()
    const timer = setTimeout(() => probe.abort(), PROBE_TIMEOUT_MS).unref()
    this.#probes.set(url, probe)
    const ask = (): Promise<number> => this.#options.probe(url, probe.signal)
    // A server may close an idle connection just as the probe takes it. A 401 or a 404 comes from one that is up.
    const state = await ask()
      .catch(ask)
      .then(
        (status): ReplicaState => (status < 500 ? 'up' : 'down'),
        (): ReplicaState => (probe.signal.aborted ? 'silent' : 'down'),
      )
    clearTimeout(timer)
    this.#probes.delete(url)
    if (this.#closed || state === (this.#states.get(url) ?? 'up')) return
    this.#states.set(url, state)
    this.#options.onChange?.(url, state)
  }
}

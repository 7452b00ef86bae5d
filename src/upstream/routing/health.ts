export interface HealthOptions {
  /** Asks a replica something cheap, and gives the status of its answer. */
  probe(url: string, signal: AbortSignal): Promise<number>
  onChange?: ((url: string, healthy: boolean) => void) | undefined
  /** Left out: 2 seconds. */
  intervalMs?: number | undefined
}

const INTERVAL_MS = 2000
/** An engine under load answers slowly, and taking it out would throw its cache away. */
const PROBE_TIMEOUT_MS = 5000

/** Which replicas answer. Only a probe decides that: a failed call may be the call's own fault. */
export class Health {
  readonly #options: HealthOptions
  readonly #down = new Set<string>()
  readonly #probes = new Map<string, AbortController>()
  readonly #timer: NodeJS.Timeout
  #closed = false

  constructor(urls: readonly string[], options: HealthOptions) {
    this.#options = options
    const checkAll = (): void => {
      for (const url of urls) this.suspect(url)
    }
    this.#timer = setInterval(checkAll, options.intervalMs ?? INTERVAL_MS).unref()
    checkAll()
  }

  isUp(url: string): boolean {
    return !this.#down.has(url)
  }

  /** Probes a replica now, unless a probe is on its way. */
  suspect(url: string): void {
    if (!this.#closed && !this.#probes.has(url)) void this.#check(url)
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
    // A 401 or a 404 comes from a server that is up.
    const up = await this.#options.probe(url, probe.signal).then(
      (status) => status < 500,
      () => false,
    )
    clearTimeout(timer)
    this.#probes.delete(url)
    if (this.#closed || up === this.isUp(url)) return
    if (up) this.#down.delete(url)
    else this.#down.add(url)
    this.#options.onChange?.(url, up)
  }
}

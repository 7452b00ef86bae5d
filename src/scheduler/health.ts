export interface HealthOptions<Host> {
  /** Asks a replica something cheap, and gives the status of its answer. */
  probe(host: Host, signal: AbortSignal): Promise<number>
  /** `silent` is a replica that did not answer in time, which may only be busy. One that is `down` has stopped. */
  onChange?: ((host: Host, state: HealthState) => void) | undefined
  /** If omitted, 2 seconds. */
  intervalMs?: number | undefined
}

export type HealthState = 'up' | 'silent' | 'down'

const INTERVAL_MS = 2000
/** An engine under load answers slowly, and taking it out would throw its cache away. */
const PROBE_TIMEOUT_MS = 5000
/** A server that drops each connection would otherwise be probed without end. */
const MAX_PROBES_AN_INTERVAL = 8

/** Which replicas answer. Only a probe decides that: a failed call may be the call's own fault. */
export class Health<Host> {
  readonly #options: HealthOptions<Host>
  readonly #states = new Map<Host, HealthState>()
  readonly #probes = new Map<Host, AbortController>()
  readonly #probed = new Map<Host, number>()
  readonly #timer: NodeJS.Timeout
  #closed = false

  constructor(hosts: readonly Host[], options: HealthOptions<Host>) {
    this.#options = options
    const checkAll = (): void => {
      this.#probed.clear()
      for (const host of hosts) this.suspect(host)
    }
    this.#timer = setInterval(checkAll, options.intervalMs ?? INTERVAL_MS).unref()
    checkAll()
  }

  stateOf(host: Host): HealthState {
    return this.#states.get(host) ?? 'up'
  }

  /** Probes a replica now, unless a probe is on its way. */
  suspect(host: Host): void {
    const probed = this.#probed.get(host) ?? 0
    if (this.#closed || this.#probes.has(host) || probed >= MAX_PROBES_AN_INTERVAL) return
    this.#probed.set(host, probed + 1)
    void this.#check(host)
  }

  close(): void {
    this.#closed = true
    clearInterval(this.#timer)
    for (const probe of this.#probes.values()) probe.abort()
  }

  async #check(host: Host): Promise<void> {
    const probe = new AbortController()
    const timer = setTimeout(() => probe.abort(), PROBE_TIMEOUT_MS).unref()
    this.#probes.set(host, probe)
    const ask = (): Promise<number> => this.#options.probe(host, probe.signal)
    // A server may close an idle connection just as the probe takes it. A 401 or a 404 comes from one that is up.
    const state = await ask()
      .catch(ask)
      .then(
        (status): HealthState => (status < 500 ? 'up' : 'down'),
        (): HealthState => (probe.signal.aborted ? 'silent' : 'down'),
      )
    clearTimeout(timer)
    this.#probes.delete(host)
    if (this.#closed || state === this.stateOf(host)) return
    this.#states.set(host, state)
    this.#options.onChange?.(host, state)
  }
}

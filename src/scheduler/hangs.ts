import type { Clock } from '../clock.ts'
import type { Flight, Replica } from './replica.ts'

/** A call on a replica, as the watch sees it. */
export interface WatchedCall {
  readonly flight: Flight
  /** Its place in the watch's list. */
  slot: number
  /** The bytes of its reply so far. */
  readonly received: number
  /** Sends the replica a call of one token for the same model, and says whether it was served. */
  probe(): (signal: AbortSignal) => Promise<boolean>
  /** Asks another replica too. The first to answer serves the call. */
  hedge(): void
}

/** A `stalled` replica is given no new calls. Those of one that is `hung` go to another as well. */
export type Liveness = 'live' | 'stalled' | 'hung'

export interface HangOptions {
  readonly clock: Clock
  readonly replicas: () => readonly Replica[]
  /** The least silence that is suspicious on this replica. */
  readonly leastSilenceMs: (replica: Replica) => number
  readonly onChange: (replica: Replica, liveness: Liveness) => void
}

interface Suspicion {
  readonly since: number
  readonly patienceMs: number
  readonly probe: ReturnType<WatchedCall['probe']>
  liveness: Liveness
  asking: { readonly controller: AbortController; readonly at: number } | undefined
}

interface Watch {
  received: number
  progressAt: number
  /** Doubles with each probe that a silent replica serves, so that a long plain call draws few. */
  backoff: number
  suspicion: Suspicion | undefined
}

const TICK_MS = 250
/** Prefill grows faster than its tokens, and other clients may share the engine. */
const SLOWNESS = 3
/** The speed of a processor, for engines of which none has answered yet. */
const [UNMEASURED_MS, UNMEASURED_MS_PER_TOKEN] = [3000, 5]
const STALLED_AFTER_MS = 500
const MIN_PROBE_WAIT_MS = 1500
const ASK_AGAIN_MS = 4000
const MAX_BACKOFF = 16
/** A call that waits for a slot says nothing until a whole reply is done. */
const FULL_SLOTS_FACTOR = 10

/**
 * Finds replicas that take calls and answer none, though their HTTP server is up. A replica is suspected once it has sent
 * nothing for several times as long as its unanswered prompts should take. Only a probe that goes unserved confirms it.
 */
export class HangWatch {
  readonly #options: HangOptions
  /** A list with slots, since a `Set` under churn keeps old calls alive. */
  readonly #calls: WatchedCall[] = []
  readonly #watches = new Map<Replica, Watch>()
  #ticking = false
  #closed = false

  constructor(options: HangOptions) {
    this.#options = options
  }

  livenessOf(replica: Replica): Liveness {
    return this.#watches.get(replica)?.suspicion?.liveness ?? 'live'
  }

  add(call: WatchedCall): void {
    call.slot = this.#calls.push(call) - 1
    if (!this.#ticking) this.#tickLater()
  }

  remove(call: WatchedCall): void {
    if (call.slot < 0) return
    const last = this.#calls.pop() as WatchedCall
    if (last !== call) this.#calls[call.slot] = last
    last.slot = call.slot
    call.slot = -1
  }

  close(): void {
    this.#closed = true
    for (const { suspicion } of this.#watches.values()) suspicion?.asking?.controller.abort()
  }

  #tickLater(): void {
    this.#ticking = true
    // Answers that came while the event loop was busy are read before its next turn.
    const { clock } = this.#options
    clock.after(TICK_MS, () => clock.after(0, () => this.#tick()), false)
  }

  #tick(): void {
    if (this.#closed) return
    const now = this.#options.clock.monotonic()
    let suspects = false
    for (const replica of this.#options.replicas()) {
      const watch = this.#watches.get(replica) ?? { received: 0, progressAt: 0, backoff: 1, suspicion: undefined }
      this.#watches.set(replica, watch)
      this.#check(replica, watch, now)
      suspects ||= watch.suspicion !== undefined
    }
    this.#ticking = false
    if (suspects || this.#calls.length > 0) this.#tickLater()
  }

  #check(replica: Replica, watch: Watch, now: number): void {
    const calls = this.#calls.filter(({ flight }) => flight.replica === replica)
    const unanswered = calls.filter(({ flight }) => flight.answeredAt === undefined)
    const received = calls.reduce((sum, call) => sum + call.received, 0)
    if (received > watch.received || replica.answeredAt > watch.progressAt) {
      watch.progressAt = now
      watch.backoff = 1
      this.#clear(replica, watch)
    }
    watch.received = received
    if (watch.suspicion) this.#pursue(replica, watch, watch.suspicion, unanswered, now)
    if (watch.suspicion || unanswered.length === 0) return

    const oldest = unanswered.reduce((a, b) => (b.flight.sentAt < a.flight.sentAt ? b : a))
    const silentMs = now - Math.max(watch.progressAt, oldest.flight.sentAt)
    const least = this.#options.leastSilenceMs(replica)
    const patienceMs = silentMs < least ? least : Math.max(least, SLOWNESS * this.#expectedMs(replica, unanswered))
    if (silentMs < patienceMs * watch.backoff) return
    watch.suspicion = { since: now, patienceMs, probe: oldest.probe(), liveness: 'live', asking: undefined }
    this.#ask(replica, watch, watch.suspicion, now)
  }

  #pursue(replica: Replica, watch: Watch, suspicion: Suspicion, unanswered: readonly WatchedCall[], now: number): void {
    const { since, patienceMs, asking } = suspicion
    const probeWaitMs = Math.max(MIN_PROBE_WAIT_MS, patienceMs)
    const liveness = now - since >= probeWaitMs ? 'hung' : now - since >= STALLED_AFTER_MS ? 'stalled' : 'live'
    if (liveness !== suspicion.liveness) {
      suspicion.liveness = liveness
      this.#options.onChange(replica, liveness)
    }
    if (liveness !== 'hung') return
    for (const call of unanswered) call.hedge()
    // An engine that recovers may have lost the calls that it held.
    if (now - (asking?.at ?? 0) >= ASK_AGAIN_MS) this.#ask(replica, watch, suspicion, now)
  }

  #ask(replica: Replica, watch: Watch, suspicion: Suspicion, now: number): void {
    const controller = new AbortController()
    suspicion.asking?.controller.abort()
    suspicion.asking = { controller, at: now }
    const heard = (served: boolean): void => {
      if (!served || watch.suspicion !== suspicion) return
      watch.progressAt = this.#options.clock.monotonic()
      watch.backoff = suspicion.liveness === 'hung' ? 1 : Math.min(MAX_BACKOFF, 2 * watch.backoff)
      this.#clear(replica, watch)
    }
    suspicion.probe(controller.signal).then(heard, () => {})
  }

  #clear(replica: Replica, watch: Watch): void {
    const { suspicion } = watch
    watch.suspicion = undefined
    suspicion?.asking?.controller.abort()
    if (suspicion && suspicion.liveness !== 'live') this.#options.onChange(replica, 'live')
  }

  /** By the replica's own speed, or else by the slowest of the others. The cache may have lost any of the prompts. */
  #expectedMs(replica: Replica, unanswered: readonly WatchedCall[]): number {
    const tokens = unanswered.reduce((most, { flight }) => Math.max(most, flight.call.tokens), replica.backlog)
    const hasPlain = unanswered.some(({ flight }) => !flight.call.streams)
    const isFull = replica.open >= (replica.shape.slots ?? Infinity)
    const timeOn = (one: Replica): number => {
      const { streams, plain } = one
      const prefill = streams.rate > 0 ? streams.soloMs(tokens) : plain.rate > 0 ? one.slowestPlainMs(tokens) : 0
      return prefill && Math.max(prefill, hasPlain ? plain.latencyMs : 0)
    }
    const ms = timeOn(replica) || Math.max(...this.#options.replicas().map(timeOn))
    return (ms || UNMEASURED_MS + tokens * UNMEASURED_MS_PER_TOKEN) * (hasPlain && isFull ? FULL_SLOTS_FACTOR : 1)
  }
}

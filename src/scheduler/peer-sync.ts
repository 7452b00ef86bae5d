import { randomUUID } from 'node:crypto'
import type { Clock } from '../clock.ts'
import type { Flight, Outcome } from './replica.ts'
import type { FlightObserver, Scheduler } from './scheduler.ts'

/** Where the gateways in front of the same replicas leave messages for each other. */
export interface Channel {
  readonly closed?: boolean
  /** Adds a message if there is one, and gives those that were added since the last exchange. */
  exchange(message: string | undefined): Promise<string[]>
}

type Started = [
  kind: 's',
  id: number,
  at: number,
  replica: string,
  tenant: string,
  weight: number,
  tokens: number,
  streams: boolean,
  hashes: readonly number[],
  positions: readonly number[],
]
type FlightEvent = Started | [kind: 'a', id: number, ms: number] | [kind: 'e', id: number, outcome: Outcome | null]
type Message = [version: number, node: string, sequence: number, at: number, events: FlightEvent[]]

interface Peer {
  readonly flights: Map<number, Flight>
  sequence: number
  heardAt: number
}

const VERSION = 1
/** How often to exchange: while calls wait here, while there are calls anywhere, and otherwise. */
const [URGENT_MS, BUSY_MS, IDLE_MS] = [10, 40, 500]
const HEARTBEAT_MS = 1000
/** The calls of a gateway that has been silent for this long are taken to be over. */
const PEER_TIMEOUT_MS = 5000
const BUSY_FOR_MS = 2000
/** Under more calls than this between two exchanges, the rest go untold, so that telling never becomes the load. */
const MAX_STARTS_A_MESSAGE = 64

/**
 * Tells other gateways of this one's calls, and counts theirs as load here. Each gateway still decides alone, so no call
 * waits for Redis, and a gateway that has no peer sends only a heartbeat.
 */
export class PeerSync implements FlightObserver {
  readonly #scheduler: Scheduler
  readonly #channel: Channel
  readonly #clock: Clock
  readonly #digest: (name: string) => string
  readonly #node = randomUUID()
  readonly #peers = new Map<string, Peer>()
  #events: FlightEvent[] = []
  #starts = 0
  #lastId = 0
  #sequence = 0
  #toldAt = -Infinity
  #activeAt = -Infinity
  /** Undefined during an exchange, and once closed. */
  #timer: { cancel: () => void; ms: number } | undefined
  #closed = false

  constructor(scheduler: Scheduler, channel: Channel, clock: Clock, digest: (name: string) => string) {
    this.#scheduler = scheduler
    this.#channel = channel
    this.#clock = clock
    this.#digest = digest
    scheduler.observer = this
    void this.#exchange()
  }

  started(flight: Flight): void {
    if (this.#peers.size === 0 || this.#starts++ >= MAX_STARTS_A_MESSAGE) return
    const { replica, tenant, call, sentAt } = flight
    const { hashes, positions } = call.prefixes
    const [id, where] = [++this.#lastId, this.#digest(replica.name)]
    flight.sharedAs = id
    this.#tell([
      's',
      id,
      Math.round(sentAt),
      where,
      tenant.name,
      tenant.weight,
      call.tokens,
      call.streams,
      hashes,
      positions,
    ])
  }

  answered({ sharedAs, answeredAt = 0, sentAt }: Flight): void {
    if (sharedAs !== undefined) this.#tell(['a', sharedAs, Math.ceil(answeredAt - sentAt)])
  }

  ended({ sharedAs }: Flight, outcome: Outcome | undefined): void {
    if (sharedAs !== undefined) this.#tell(['e', sharedAs, outcome ?? null])
  }

  close(): void {
    this.#closed = true
    this.#timer?.cancel()
    this.#timer = this.#scheduler.observer = undefined
  }

  #tell(event: FlightEvent): void {
    this.#events.push(event)
    this.#activeAt = this.#clock.monotonic()
    if (this.#timer?.ms !== IDLE_MS) return
    this.#timer.cancel()
    this.#schedule(1)
  }

  #schedule(ms: number): void {
    this.#timer = { cancel: this.#clock.after(ms, () => this.#exchange(), false), ms }
  }

  async #exchange(): Promise<void> {
    const startedAt = this.#clock.monotonic()
    let text: string | undefined
    this.#timer = undefined
    if (this.#events.length > 0 || startedAt - this.#toldAt >= HEARTBEAT_MS) {
      const message: Message = [VERSION, this.#node, ++this.#sequence, Math.round(startedAt), this.#events]
      text = JSON.stringify(message)
      this.#events = []
      this.#starts = 0
      this.#toldAt = startedAt
    }
    try {
      for (const heard of await this.#channel.exchange(text))
        if (!heard.includes(this.#node)) this.#hear(JSON.parse(heard))
    } catch {
      // The store reports its own failures. Peers notice the gap in our sequence.
    }
    const now = this.#clock.monotonic()
    for (const [node, peer] of this.#peers) {
      if (now - peer.heardAt < PEER_TIMEOUT_MS) continue
      this.#endAll(peer)
      this.#peers.delete(node)
    }
    if (this.#closed || this.#channel.closed) return
    const isBusy = this.#peers.size > 0 && now - this.#activeAt < BUSY_FOR_MS
    this.#schedule(!isBusy ? IDLE_MS : this.#scheduler.waiting > 0 ? URGENT_MS : BUSY_MS)
  }

  #hear([version, node, sequence, at, events]: Message): void {
    if (version !== VERSION) return
    const now = this.#clock.monotonic()
    const peer = this.#peers.get(node) ?? { flights: new Map(), sequence, heardAt: now }
    // A newcomer hears of us at once.
    if (!this.#peers.has(node)) this.#toldAt = -Infinity
    this.#peers.set(node, peer)
    // The end of a call may have been in a lost message.
    if (sequence !== peer.sequence + 1) this.#endAll(peer)
    peer.sequence = sequence
    peer.heardAt = now
    if (events.length > 0) this.#activeAt = now
    this.#scheduler.together(() => {
      for (const event of events) this.#apply(peer, event, at)
    })
  }

  #apply({ flights }: Peer, event: FlightEvent, toldAt: number): void {
    const flight = flights.get(event[1])
    if (event[0] === 's') {
      const [, id, at, where, tenant, weight, tokens, streams, hashes, positions] = event
      const replica = this.#scheduler.replicas.find(({ name }) => this.#digest(name) === where)
      const call = { tokens, streams, prefixes: { hashes, positions } }
      if (replica) flights.set(id, this.#scheduler.startFlight(replica, tenant, weight, call, toldAt - at))
    } else if (flight && event[0] === 'a') this.#scheduler.answerFlight(flight, event[2])
    else if (flight && event[0] === 'e') {
      flights.delete(event[1])
      this.#scheduler.endFlight(flight, event[2] ?? undefined)
    }
  }

  #endAll({ flights }: Peer): void {
    for (const flight of flights.values()) this.#scheduler.endFlight(flight, undefined)
    flights.clear()
  }
}

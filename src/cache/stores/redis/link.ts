import type { Cluster, Redis } from 'ioredis'
import type { RedisAddress } from './address.ts'
import { type Client, describeFailure, unavailable } from './client.ts'
import { writeEntry } from './entries.ts'
import { LANES, laneOf } from './names.ts'

export type Watcher = (up: boolean, why: string) => void

/** Other clients get their turn between commands of this size. */
const MAX_KEYS_IN_A_COMMAND = 512
/** The deadline grows by this for each key that Redis has yet to answer for: a long prompt is no outage. */
const MS_PER_KEY = 0.02
/** A timer can fire because this process was busy. The answer then waits in the socket, and gets this long to be read. */
const LAST_CHANCE_MS = 10
const START_EXTRA_MS = 3000
const PROBE_INTERVAL_MS = 200
const PROBE_NAMES = LANES.map((lane) => `cm:{${lane}}probe`)

/** The connection, with a deadline on all that it does. After a failure nothing waits for it until a probe succeeds. */
export class Link {
  readonly address: RedisAddress
  readonly #client: Client
  readonly #watchers: Watcher[] = []
  #failure: unknown
  #keysInFlight = 0
  #probing: NodeJS.Timeout | undefined
  #closed = false

  constructor(client: Client, address: RedisAddress) {
    this.#client = client
    this.address = address
  }

  /** Fails where Redis answers but cannot serve as the index. A new connection gets more time than a call would. */
  async start(): Promise<void> {
    await this.probe(START_EXTRA_MS).catch((error) => {
      throw unavailable(this.address, error)
    })
  }

  /** Another connection to the same Redis. Like this one, it keeps trying by itself if it is not `connected` at first. */
  duplicate(): { link: Link; connected: Promise<unknown> } {
    const client = (this.#client as Redis).duplicate().on('error', () => {}) as Client
    return { link: new Link(client, this.address), connected: client.connect().catch(() => {}) }
  }

  get up(): boolean {
    return this.#failure === undefined
  }

  get closed(): boolean {
    return this.#closed
  }

  watch(watcher: Watcher): void {
    this.#watchers.push(watcher)
  }

  /** Runs `work`, which touches about `keys` keys, or throws `unavailable`. */
  async run<T>(keys: number, work: (client: Client) => Promise<T>, extraMs = 0): Promise<T> {
    if (!this.up) throw unavailable(this.address, this.#failure)
    try {
      return await this.#withinDeadline(keys, extraMs, work)
    } catch (error) {
      this.#fail(error)
      throw unavailable(this.address, error)
    }
  }

  /** Sends the names in groups that one command can take, all at once. `send` also gets their places in `names`. */
  inGroups(names: readonly string[], send: (group: string[], places: number[]) => Promise<unknown>): Promise<unknown> {
    const open = new Map<string, number[]>()
    const groups: number[][] = []
    names.forEach((name, place) => {
      const lane = this.#client.isCluster ? laneOf(name) : ''
      let group = open.get(lane)
      if (!group || group.length === MAX_KEYS_IN_A_COMMAND) {
        group = []
        open.set(lane, group)
        groups.push(group)
      }
      group.push(place)
    })
    const namesAt = (places: number[]): string[] => places.map((place) => names[place] as string)
    return Promise.all(groups.map((places) => send(namesAt(places), places)))
  }

  primaries(): Redis[] {
    return this.#client.isCluster ? (this.#client as Cluster).nodes('master') : [this.#client as Redis]
  }

  /** Writes to every lane as a commit does, which a full, read-only or partly failed Redis refuses. */
  probe(extraMs = 0): Promise<unknown> {
    const entry = writeEntry(0, 1)
    return this.#withinDeadline(PROBE_NAMES.length, extraMs, (client) =>
      this.inGroups(PROBE_NAMES, (names) =>
        client.commitEntries(
          names.length,
          names,
          names.map(() => entry),
        ),
      ),
    )
  }

  close(): void {
    this.#closed = true
    this.#failure = new Error('the meter is closed')
    clearTimeout(this.#probing)
    this.#client.disconnect()
  }

  async #withinDeadline<T>(keys: number, extraMs: number, work: (client: Client) => Promise<T>): Promise<T> {
    let timer: NodeJS.Timeout | undefined
    this.#keysInFlight += keys
    try {
      const working = work(this.#client)
      const allowedMs = Math.round(this.address.timeoutMs + extraMs + this.#keysInFlight * MS_PER_KEY)
      return await new Promise<T>((resolve, reject) => {
        working.then(resolve, reject)
        timer = setTimeout(() => {
          timer = setTimeout(reject, LAST_CHANCE_MS, new Error(`no answer in ${allowedMs} ms`))
        }, allowedMs)
      })
    } finally {
      clearTimeout(timer)
      this.#keysInFlight -= keys
    }
  }

  #fail(error: unknown): void {
    if (!this.up) return
    this.#failure = error
    this.#probeUntilUp(0)
    for (const watcher of this.#watchers) watcher(false, describeFailure(error, this.address))
  }

  #probeUntilUp(delayMs: number): void {
    if (this.#closed) return
    const again = (): void => {
      // A shard that went silent may have been replaced, and nothing but a new map of the cluster says so.
      if (this.#client.isCluster && !this.#closed) (this.#client as Cluster).refreshSlotsCache()
      this.#probeUntilUp(PROBE_INTERVAL_MS)
    }
    this.#probing = setTimeout(() => this.probe().then(() => this.#recover(), again), delayMs).unref()
  }

  #recover(): void {
    if (this.#closed) return
    this.#failure = undefined
    for (const watcher of this.#watchers) watcher(true, 'it answers again')
  }
}

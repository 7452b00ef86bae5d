import type { Clock } from '../clock.ts'
import { type Option, optionOf, rankReplicas } from './placement.ts'
import { COLD, FairQueue, isOverdue, type Job, type JobListener, MOSTLY_HELD, RESIDENT, Ticket } from './queue.ts'
import { CALL_TOKENS, Flight, isReturn, type Outcome, Replica, type Work } from './replica.ts'
import { Tenant } from './tenant.ts'
import type { AdmissionWindow } from './window.ts'

export interface SchedulerOptions {
  readonly clock: Clock
  /** A job that would wait longer overflows. If omitted, none does. */
  readonly maxQueueMs?: number | undefined
}

/** Hears of this gateway's calls, to tell the others. */
export interface FlightObserver {
  started(flight: Flight): void
  answered(flight: Flight): void
  ended(flight: Flight, outcome: Outcome | undefined): void
}

/** `queue`: it waits for room. `now`: it takes the best replica at once. `if-room`: it starts at once or overflows. */
export type Patience = 'queue' | 'now' | 'if-room'

/** While calls wait, time alone can make room: a conversation does not come back, or a call falls due. */
const TICK_MS = 10
/** What a token of output counts toward a tenant's share, as in Sheng et al.'s virtual token counter. */
const OUTPUT_CHARGE = 2
const RECENT_DECAY = 1 - 1 / 256
/** A tenant that has the engines to itself has nobody to be fair to, and gets a wider window. */
const CONTENDED_MS = 60_000
/** How long a call waits in the hope that conversations come back, before any has. */
const HOPEFUL_MS = 2000
/** After so many cold calls have found no room, the rest are not tried, which bounds the work of one pass. */
const MAX_COLD_TRIES = 8
const FORGET_TENANT_MS = 600_000

/**
 * Decides when each call goes to which replica. It does no I/O and reads only the clock that it is given.
 * docs/reference/scheduler.md explains the rules.
 */
export class Scheduler {
  replicas: readonly Replica[] = []
  observer: FlightObserver | undefined
  readonly #clock: Clock
  readonly #maxQueueMs: number | undefined
  readonly #queue = new FairQueue()
  readonly #tenants = new Map<string, Tenant>()
  /** How far the tenant last served had come. One that was idle starts from here, so idleness earns no credit. */
  #virtualTime = 0
  #lastTenant: Tenant | undefined
  #contendedAt = -Infinity
  /** Within one pass: the windows that an earlier call waits for, so that short calls cannot slip past a long one for ever. */
  readonly #claimed: AdmissionWindow[] = []
  #tickets = 0
  #pass = 0
  #sweepAt = 64
  #ticking = false
  #dispatching = false

  constructor(names: readonly string[], { clock, maxQueueMs }: SchedulerOptions) {
    this.#clock = clock
    this.#maxQueueMs = maxQueueMs
    this.setReplicas(names)
  }

  get waiting(): number {
    return this.#queue.tickets.size
  }

  /** What is known of a replica that stays is kept. */
  setReplicas(names: readonly string[]): void {
    const known = new Map(this.replicas.map((replica) => [replica.name, replica]))
    this.replicas = names.map((name) => known.get(name) ?? this.#newReplica(name))
  }

  setState(replica: Replica, state: Replica['state']): void {
    replica.state = state
    this.#dispatch()
  }

  /** Overflows every waiting job. */
  evacuate(): void {
    for (const ticket of [...this.#queue.tickets])
      if (!ticket.done && !ticket.flight) this.#overflow(ticket, Number.NaN)
  }

  /** Starts no call until all these changes are made. */
  together(changes: () => void): void {
    this.#dispatching = true
    try {
      changes()
    } finally {
      this.#dispatching = false
    }
    this.#dispatch()
  }

  /** The job must leave some replica to go to. End its ticket with `end`, whatever becomes of it. */
  submit(job: Job, listener: JobListener, patience: Patience = 'queue'): Ticket {
    const now = this.#clock.monotonic()
    const ticket = new Ticket(job, this.#tenantOf(job.tenant, job.weight, now), listener, now, this.#tickets++)
    const options = this.#rank(job)
    for (const option of options) noteReturn(option, now)
    const isNext = this.waiting === 0 || (patience === 'if-room' && ticket.tenant.waiting === 0)
    const chosen = patience === 'now' ? options[0] : isNext ? this.#choose(ticket, options, now) : undefined
    if (chosen) this.#start(ticket, chosen, now)
    else if (patience === 'if-room') this.#overflow(ticket, 0)
    else {
      this.#file(ticket, options)
      this.#dispatch()
      if (ticket.line && this.#maxQueueMs !== undefined) {
        const waitMs = this.#queue.waitMs(ticket.tenant)
        if (waitMs > this.#maxQueueMs || this.#maxQueueMs === 0) this.#overflow(ticket, waitMs)
      }
    }
    return ticket
  }

  /** The reply has begun. */
  answer({ flight, done }: Ticket): void {
    if (!flight || done || flight.answeredAt !== undefined) return
    this.answerFlight(flight, this.#clock.monotonic() - flight.sentAt)
  }

  /** Frees a ticket's place, in the queue or on its replica. A second `end` does nothing. */
  end(ticket: Ticket, outcome?: Outcome): void {
    if (ticket.done) return
    ticket.done = true
    if (ticket.flight) this.endFlight(ticket.flight, outcome)
    else this.#queue.remove(ticket)
  }

  /** Counts a call that another gateway sent `ageMs` ago. */
  startFlight(replica: Replica, name: string, weight: number, call: Work, ageMs: number): Flight {
    const now = this.#clock.monotonic()
    const option = optionOf(replica, call, undefined)
    noteReturn(option, now - ageMs)
    return this.#launch(new Flight(replica, this.#tenantOf(name, weight, now), call, false, now - ageMs), option, now)
  }

  answerFlight(flight: Flight, ms: number): void {
    flight.tenant.unanswered--
    flight.replica.answer(flight, this.#clock.monotonic(), ms)
    if (flight.isOurs) this.observer?.answered(flight)
    this.#dispatch()
  }

  endFlight(flight: Flight, outcome: Outcome | undefined): void {
    const { tenant, replica } = flight
    tenant.open--
    tenant.activeAt = this.#clock.monotonic()
    if (flight.answeredAt === undefined) tenant.unanswered--
    replica.end(flight, outcome, tenant.activeAt)
    if (outcome) {
      const { input, cacheRead, output } = outcome
      const misjudged = input === null || cacheRead === null ? 0 : input - cacheRead - flight.uncached
      tenant.charge(misjudged + OUTPUT_CHARGE * output)
    }
    if (flight.isOurs) this.observer?.ended(flight, outcome)
    this.#dispatch()
  }

  /** The healthiest of the replicas that a job may use. Even those that are down are tried, as a check can be wrong. */
  offered({ exclude }: Job): readonly Replica[] {
    const allowed = exclude?.length ? this.replicas.filter(({ name }) => !exclude.includes(name)) : this.replicas
    if (allowed.every(({ state }) => state === 'up')) return allowed
    const best = (['up', 'stalled'] as const).find((wanted) => allowed.some(({ state }) => state === wanted))
    return allowed.length === 0 ? this.replicas : allowed.filter(({ state }) => state === (best ?? 'down'))
  }

  #newReplica(name: string): Replica {
    const replica = new Replica(name)
    if (this.#maxQueueMs !== undefined) for (const window of [replica.streams, replica.plain]) window.presumeQueue()
    return replica
  }

  #tenantOf(name: string, weight = 1, now: number): Tenant {
    let tenant = this.#tenants.get(name)
    if (!tenant) {
      if (this.#tenants.size >= this.#sweepAt) this.#forgetIdleTenants(now)
      tenant = new Tenant(name)
      this.#tenants.set(name, tenant)
    }
    tenant.weight = weight
    tenant.activeAt = now
    if (tenant.waiting === 0) tenant.served = Math.max(tenant.served, this.#virtualTime)
    if (this.#lastTenant && this.#lastTenant !== tenant) this.#contendedAt = now
    this.#lastTenant = tenant
    return tenant
  }

  #forgetIdleTenants(now: number): void {
    for (const [name, { open, waiting, activeAt }] of this.#tenants) {
      if (open + waiting === 0 && now - activeAt > FORGET_TENANT_MS) this.#tenants.delete(name)
    }
    this.#sweepAt = 2 * this.#tenants.size + 64
  }

  #rank(job: Job): Option[] {
    return rankReplicas(this.offered(job), job, job.sightings)
  }

  /** The best replica that has room. A call waits for a better one rather than compute its prefix again elsewhere. */
  #choose(ticket: Ticket, options: readonly Option[], now: number): Option | undefined {
    let leastPull = 0
    for (const option of options) {
      const { replica, pull, heldTokens } = option
      if (pull < leastPull) continue
      if (replica.state === 'down' || this.#hasRoom(ticket, option, now)) {
        return option
      }
      const isWorthWaiting = option.resident || (heldTokens >= ticket.job.tokens / 2 && !option.match?.segment.yields)
      if (isWorthWaiting && !isOverdue(ticket, now)) leastPull = pull
    }
    return undefined
  }

  #hasRoom(ticket: Ticket, option: Option, now: number): boolean {
    const { replica, match, heldTokens } = option
    const doubtful = replica.isDoubtful(ticket.job, match)
    const uncached = ticket.job.tokens - (doubtful ? 0 : heldTokens)
    const window = replica.windowOf(ticket.job)
    if (this.#claimed.includes(window) || !this.#hasCache(ticket, option, now)) return false
    if (this.#hasWindow(ticket, replica, uncached, doubtful, now)) return true
    if (ticket.line) this.#claimed.push(window)
    return false
  }

  #isTight(now: number): boolean {
    return this.#maxQueueMs !== undefined || now - this.#contendedAt <= CONTENDED_MS
  }

  #hasWindow(
    { job, tenant, line }: Ticket,
    replica: Replica,
    uncached: number,
    doubtful: boolean,
    now: number,
  ): boolean {
    // A wait inside the engine cannot be bounded.
    if (this.#maxQueueMs !== undefined && replica.open >= (replica.shape.slots ?? Infinity)) return false
    const window = replica.windowOf(job)
    const entry = {
      work: replica.workOf(job, uncached),
      gain: replica.gainOf(job),
      tight: doubtful || this.#isTight(now),
      brief: job.streams || job.brief === true,
    }
    if (window.hasRoom(entry, now)) return true
    // Another gateway may refill the window as fast as it empties, so a quiet tenant does not wait for it.
    const isQuiet = tenant.unanswered === 0 && tenant.waiting === (line ? 1 : 0) && tenant.served <= this.#virtualTime
    return isQuiet && window.calls > window.ourCalls && window.hasRoomForOneMore(entry, now)
  }

  #hasCache(ticket: Ticket, { replica, match, resident }: Option, now: number): boolean {
    if (resident || isOverdue(ticket, now)) return true
    if (replica.fits(ticket.job, match, now, now - ticket.arrivedAt < HOPEFUL_MS, this.#isTight(now))) return true
    if (this.#isUnderShare(ticket, now)) return true
    replica.refusedAt = now
    if (ticket.line) this.#queue.passOver(ticket.tenant, Infinity, now, ticket.line)
    return false
  }

  /** One tenant's conversations must not keep another's out of the caches. */
  #isUnderShare({ tenant, job }: Ticket, now: number): boolean {
    if (now - this.#contendedAt > CONTENDED_MS) return false
    const rivals = new Set([tenant, ...this.#queue.tenants()])
    let [capacity, used, weights] = [0, job.tokens, 0]
    for (const replica of this.replicas) {
      if (replica.capacityTokens === Infinity) continue
      const { byTenant } = replica.inUse(now)
      capacity += replica.capacityTokens
      used += byTenant.get(tenant) ?? 0
      for (const rival of byTenant.keys()) rivals.add(rival)
    }
    for (const { weight } of rivals) weights += weight
    return rivals.size > 1 && used <= (0.75 * capacity * tenant.weight) / weights
  }

  /** Says whether the ticket changed its line. */
  #file(ticket: Ticket, options: readonly Option[]): boolean {
    const { job } = ticket
    // Of equals it keeps its home, since its own wait there is what makes the other look less loaded.
    const isBetter = (a: Option, b: Option): boolean =>
      a.heldTokens > b.heldTokens || (a.heldTokens === b.heldTokens && a.replica === ticket.home)
    const best = options.reduce((kept, next) => (isBetter(next, kept) ? next : kept))
    const isHeld = best.heldTokens >= job.tokens / 2 && !best.match?.segment.yields
    const warmth = best.resident ? RESIDENT : isHeld ? MOSTLY_HELD : COLD
    const home = warmth !== COLD && best.pull > 0 ? best.replica : undefined
    const uncached = job.tokens - (warmth === COLD ? 0 : best.heldTokens)
    const rate = options.reduce((sum, { replica }) => sum + replica.windowOf(job).rate, 0)
    return this.#queue.file(ticket, warmth, home, uncached, rate && best.replica.workOf(job, uncached) / rate)
  }

  #dispatch(): void {
    if (this.waiting === 0 || this.#dispatching) return
    this.#dispatching = true
    this.#pass++
    try {
      while (this.#startNext(this.#clock.monotonic())) this.#claimed.length = 0
    } finally {
      this.#claimed.length = 0
      this.#dispatching = false
    }
    if (this.#ticking || this.waiting === 0) return
    this.#ticking = true
    this.#clock.after(TICK_MS, () => this.#tick())
  }

  /** Starts one waiting call, or moves one to another line. False when there is nothing more to do. */
  #startNext(now: number): boolean {
    let coldTries = 0
    for (const tenant of this.#queue.tenants()) {
      for (const ticket of this.#queue.heads(tenant, now)) {
        const isCold = ticket.line?.warmth !== RESIDENT && !isOverdue(ticket, now)
        if (isCold && coldTries >= MAX_COLD_TRIES * this.replicas.length) continue
        const offered = this.offered(ticket.job)
        if (offered.every((replica) => this.#claimed.includes(replica.windowOf(ticket.job)))) continue
        if (!offered.some((replica) => replica.state === 'down' || this.#hasWindow(ticket, replica, 0, false, now)))
          continue
        const options = rankReplicas(offered, ticket.job, ticket.job.sightings)
        // Its prefix may have been evicted, or been sent by another call.
        const isUnchecked = ticket.checkedIn !== this.#pass
        ticket.checkedIn = this.#pass
        if (isUnchecked && this.#file(ticket, options)) return true
        const chosen = this.#choose(ticket, options, now)
        if (chosen) {
          this.#start(ticket, chosen, now)
          return true
        }
        if (isCold) coldTries++
      }
    }
    return false
  }

  #tick(): void {
    this.#ticking = false
    const now = this.#clock.monotonic()
    for (const ticket of this.#queue.tickets) {
      if (now - ticket.arrivedAt < (this.#maxQueueMs ?? Infinity)) break
      this.#overflow(ticket, this.#queue.waitMs(ticket.tenant))
    }
    this.#dispatch()
  }

  #overflow(ticket: Ticket, waitMs: number): void {
    this.end(ticket)
    ticket.listener.overflow(waitMs)
  }

  #start(ticket: Ticket, option: Option, now: number): void {
    if (ticket.line) this.#queue.remove(ticket)
    if (ticket.tenant.waiting > 0) this.#queue.passOver(ticket.tenant, ticket.number, now)
    ticket.flight = this.#launch(new Flight(option.replica, ticket.tenant, ticket.job, true, now), option, now)
    this.observer?.started(ticket.flight)
    ticket.listener.start(ticket)
  }

  #launch(flight: Flight, { match, heldTokens }: Option, now: number): Flight {
    const { replica, tenant } = flight
    replica.start(flight, match, heldTokens)
    replica.shed(now)
    for (const other of this.replicas) other.recent *= RECENT_DECAY
    replica.recent++
    this.#virtualTime = Math.max(this.#virtualTime, tenant.served)
    tenant.charge(CALL_TOKENS + flight.uncached)
    tenant.open++
    tenant.unanswered++
    return flight
  }
}

/** A conversation's pause ends when its next call arrives, however long that then waits. */
function noteReturn({ match }: Option, now: number): void {
  const visit = match && isReturn(match) ? match.segment.lastVisit : undefined
  if (visit) visit.pauseMs ??= Math.max(0, now - visit.endedAt)
}

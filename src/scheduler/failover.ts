import { CachemeterError } from '../errors.ts'
import { WireError } from '../protocols/errors.ts'
import { AbortFlag } from '../upstream/abort-flag.ts'
import type { UpstreamReply } from '../upstream/reply-body.ts'
import type { Requester } from '../upstream/reply-handler.ts'
import { clientLeft } from '../upstream/transport.ts'
import type { HangWatch, WatchedCall } from './hangs.ts'
import { type RouteReason, reasonFor } from './placement.ts'
import type { Billed, ReplicaPool, Routable } from './pool.ts'
import type { JobListener, Ticket } from './queue.ts'
import type { Flight, Replica } from './replica.ts'
import type { Patience } from './scheduler.ts'

/** The reply that a call got, and how. */
export interface Sent {
  readonly reply: UpstreamReply
  readonly url: string
  /** The URL, and after `#` the data-parallel rank where there are several. */
  readonly replica: string
  /** Absent where there is one replica, and so no choice. */
  readonly reason: RouteReason | 'fallback' | undefined
  /** From the call's arrival at the scheduler until it was sent to this replica. */
  readonly queueMs: number
  /** Call it when the reply is over, however it ended. */
  release(receipt?: Billed): void
}

/** An upstream, for one call. */
export interface Destination {
  readonly pool: ReplicaPool
  readonly hangs: HangWatch
  prepare(): Routable | Promise<Routable>
  post(replica: Replica, requester: Requester): Promise<UpstreamReply>
  /** Readies the call to be billed by this replica's reply, and gives the replica's URL. */
  accept(replica: Replica): string
  probe(replica: Replica): ReturnType<WatchedCall['probe']>
  suspect(replica: Replica): void
}

/** The engine is starting, stopping or unreachable behind its proxy. */
const DOWN_STATUSES = new Set([502, 503])
/**
 * It may serve the next call, so it stays in the set: a request that crashes engines must not take them all out. A 404 is
 * from a replica that has lost the model, as Dynamo's frontend does with its last worker.
 */
const BUSY_STATUSES = new Set([404, 429, 500, 504])
/** On each upstream. */
const MAX_ATTEMPTS = 3
const MAX_RETRY_SECONDS = 60
const nothing = (): void => {}

/** A call's tries on one upstream. */
interface Leg {
  readonly destination: Destination
  readonly tried: string[]
  routable: Routable | undefined
}

/** A call on one replica, or waiting for one. */
class Attempt implements Requester, JobListener, WatchedCall {
  readonly signal: AbortFlag = new AbortFlag()
  slot = -1
  ticket: Ticket | undefined
  reply: UpstreamReply | undefined
  hedged = false
  readonly leg: Leg
  readonly #failover: Failover

  constructor(failover: Failover, leg: Leg) {
    this.#failover = failover
    this.leg = leg
  }

  get flight(): Flight {
    return this.ticket?.flight as Flight
  }

  get received(): number {
    return this.reply?.body.received ?? 0
  }

  sent(): void {
    this.#failover.requester.sent()
  }

  start(ticket: Ticket): void {
    const { destination, tried } = this.leg
    this.ticket = ticket
    tried.push(this.flight.replica.name)
    destination.hangs.add(this)
    destination.post(this.flight.replica, this).then(
      (reply) => this.#failover.replied(this, reply),
      (error) => this.#failover.failed(this, error),
    )
  }

  overflow(waitMs: number): void {
    this.#failover.overflowed(this, waitMs)
  }

  probe(): ReturnType<WatchedCall['probe']> {
    return this.leg.destination.probe(this.flight.replica)
  }

  hedge(): void {
    this.hedged ||= this.#failover.tryElsewhere(true)
  }

  end(receipt?: Billed): void {
    const { pool, hangs } = this.leg.destination
    this.signal.abort()
    hangs.remove(this)
    if (this.ticket) pool.release(this.ticket, receipt)
  }
}

/**
 * Gets one call a reply: through the queue to a replica, and on to other replicas and then to the fallbacks for as long
 * as none has begun one. Only one reply is ever handed on, so a call that was sent twice is billed once.
 */
export class Failover {
  readonly requester: Requester
  readonly #beganAt = performance.now()
  readonly #resolve: (sent: Sent) => void
  readonly #reject: (error: unknown) => void
  /** The first is the upstream itself, and the rest its fallbacks. They hold the request's bytes until it is decided. */
  #legs: readonly Leg[]
  #attempts: Attempt[] = []
  #winner: Attempt | undefined
  #longestWaitMs = 0

  constructor(
    destinations: readonly Destination[],
    requester: Requester,
    resolve: (sent: Sent) => void,
    reject: (error: unknown) => void,
  ) {
    this.#legs = destinations.map((destination) => ({ destination, tried: [], routable: undefined }))
    this.requester = requester
    this.#resolve = resolve
    this.#reject = reject
    requester.signal.onAbort(() => this.#abort())
    const first = this.#legs.length > 1 ? (this.#legs.find(hasUntriedUp) ?? this.#legs[0]) : this.#legs[0]
    if (first) this.#submit(first, 'queue')
  }

  replied(attempt: Attempt, reply: UpstreamReply): void {
    const { statusCode } = reply
    if (attempt.signal.aborted) return
    if (DOWN_STATUSES.has(statusCode)) attempt.leg.destination.suspect(attempt.flight.replica)
    const isFailure = DOWN_STATUSES.has(statusCode) || BUSY_STATUSES.has(statusCode)
    if (isFailure && (this.#attempts.length > 1 || this.tryElsewhere(false))) this.#drop(attempt)
    else this.#accept(attempt, reply)
  }

  failed(attempt: Attempt, error: unknown): void {
    if (attempt.signal.aborted) return
    attempt.leg.destination.suspect(attempt.flight.replica)
    this.#drop(attempt)
    if (this.#attempts.length === 0 && (isFinal(error) || !this.tryElsewhere(false))) this.#fail(error)
  }

  /** `waitMs` is NaN where the upstream has no replica left to wait for. */
  overflowed(attempt: Attempt, waitMs: number): void {
    this.#drop(attempt)
    this.#longestWaitMs = Math.max(this.#longestWaitMs, waitMs || 0)
    const later = this.#legs.slice(this.#legs.indexOf(attempt.leg) + 1).find(hasUntriedUp)
    if (Number.isNaN(waitMs)) this.#submit(later ?? attempt.leg, later ? 'queue' : 'now')
    else if (later) this.#submit(later, 'if-room')
    else this.#fail(queueFull(this.#longestWaitMs))
  }

  /** A call that has had its turn does not wait again. Unless it `mustBeUp`, a replica that seems down is worth a try. */
  tryElsewhere(mustBeUp: boolean): boolean {
    const open = this.#legs.filter(({ tried }) => tried.length < MAX_ATTEMPTS)
    const leg = open.find(hasUntriedUp) ?? (mustBeUp ? undefined : open.find((other) => untried(other).length > 0))
    if (leg) this.#submit(leg, 'now')
    return leg !== undefined
  }

  #submit(leg: Leg, patience: Patience): void {
    const attempt = new Attempt(this, leg)
    const submit = (routable: Routable): void => {
      if (attempt.signal.aborted) return
      const { job } = routable
      leg.routable = routable
      const next = leg.tried.length > 0 ? { ...job, exclude: [...(job.exclude ?? []), ...leg.tried] } : job
      attempt.ticket = leg.destination.pool.scheduler.submit(next, attempt, patience)
    }
    this.#attempts.push(attempt)
    const prepared = leg.routable ?? leg.destination.prepare()
    if ('then' in prepared) prepared.then(submit).catch((error) => this.#fail(error))
    else submit(prepared)
  }

  #accept(attempt: Attempt, reply: UpstreamReply): void {
    const { leg, flight } = attempt
    const { pool } = leg.destination
    const ticket = attempt.ticket as Ticket
    const { job } = ticket
    const hasChoice = pool.scheduler.replicas.length > 1
    const reason = hasChoice ? reasonFor(flight.replica, pool.scheduler.offered(job), job.sightings) : undefined
    const isFallback = leg !== this.#legs[0]
    const url = leg.destination.accept(flight.replica)
    attempt.reply = reply
    this.#winner = attempt
    this.#decide()
    // Not awaited: a lost note costs at most one cold prefill, and must not delay the first token.
    if (reply.statusCode < 300) pool.commit(ticket, leg.routable as Routable)?.catch(nothing)
    this.#resolve({
      reply,
      url,
      replica: flight.replica.name,
      reason: isFallback ? 'fallback' : reason,
      queueMs: flight.sentAt - this.#beganAt,
      release: (receipt) => attempt.end(receipt),
    })
  }

  #abort(): void {
    if (this.#winner) this.#winner.signal.abort()
    else this.#fail(clientLeft())
  }

  #fail(error: unknown): void {
    this.#decide()
    this.#reject(error)
  }

  #decide(): void {
    const attempts = this.#attempts
    this.#attempts = []
    this.#legs = []
    for (const attempt of attempts) if (attempt !== this.#winner) attempt.end()
  }

  #drop(attempt: Attempt): void {
    this.#attempts = this.#attempts.filter((other) => other !== attempt)
    attempt.end()
  }
}

function untried({ destination, tried, routable }: Leg): Replica[] {
  const excluded = [...tried, ...(routable?.job.exclude ?? [])]
  return destination.pool.scheduler.replicas.filter(({ name }) => !excluded.includes(name))
}

function hasUntriedUp(leg: Leg): boolean {
  return untried(leg).some(({ state }) => state === 'up')
}

/** The call itself is at fault, or its caller has waited the whole time that it may. */
function isFinal(error: unknown): boolean {
  const { code } = error as NodeJS.ErrnoException
  return error instanceof CachemeterError || code === 'UND_ERR_HEADERS_TIMEOUT' || code === 'UND_ERR_BODY_TIMEOUT'
}

export function queueFull(waitMs: number): CachemeterError {
  const retryAfter = String(Math.min(MAX_RETRY_SECONDS, Math.max(1, Math.ceil(waitMs / 1000))))
  const message = `the engines are full, and this call would wait too long. Try again in ${retryAfter} s`
  return new WireError('rate_limited', message, { wireCode: 'rate_limit_exceeded', retryAfter })
}

import type { Sightings } from './placement.ts'
import type { Flight, Replica, Work } from './replica.ts'
import type { Tenant } from './tenant.ts'

/** A call that asks for a replica. */
export interface Job extends Work {
  readonly tenant: string
  /** The tenant's share, beside the others'. If omitted, 1. */
  readonly weight?: number | undefined
  readonly sightings?: Sightings | undefined
  /** The names of replicas that it must not go to. */
  readonly exclude?: readonly string[] | undefined
  /** Set for a plain call whose output is bounded to a few tokens. */
  readonly brief?: boolean | undefined
}

/** Hears what becomes of a job. Either method may be called before `submit` returns. */
export interface JobListener {
  start(ticket: Ticket): void
  /** The job would wait too long. `waitMs` is about how long, or NaN where no replica is left to wait for. */
  overflow(waitMs: number): void
}

/** A job's place with a scheduler: in its queue, then on a replica. */
export class Ticket {
  flight: Flight | undefined
  done = false
  /** While it waits: its line, the replica that holds its prefix, and what it will take. */
  line: Line | undefined
  home: Replica | undefined
  uncached = 0
  needsMs = 0
  /** The pass in which its line was last checked. Once in each is enough, and makes sure that a pass ends. */
  checkedIn = 0
  /** When a later call first went before it, or it was first kept out of a cache. */
  passedOverAt: number = Infinity
  readonly job: Job
  readonly tenant: Tenant
  readonly listener: JobListener
  readonly arrivedAt: number
  readonly number: number

  constructor(job: Job, tenant: Tenant, listener: JobListener, arrivedAt: number, number: number) {
    this.job = job
    this.tenant = tenant
    this.listener = listener
    this.arrivedAt = arrivedAt
    this.number = number
  }
}

/** A conversation that has its room goes first, then a prompt that is mostly held, then a cold one. */
export type Warmth = 0 | 1 | 2
export const [RESIDENT, MOSTLY_HELD, COLD] = [0, 1, 2] as const

/** A tenant's waiting calls that can go to the same places, oldest first, so that only the first need be tried. */
export interface Line {
  readonly key: string
  readonly warmth: Warmth
  readonly tickets: Ticket[]
}

/** After this long of being passed over, a call goes before all later ones of its tenant, and into any cache. */
export const MAX_PASSED_OVER_MS = 30_000

/** The calls that wait, by tenant. */
export class FairQueue {
  /** In order of arrival. */
  readonly tickets: Set<Ticket> = new Set()
  readonly #lines = new Map<Tenant, Map<string, Line>>()

  /** Puts a ticket in the line for its warmth and home, out of any other. Says whether it moved. */
  file(ticket: Ticket, warmth: Warmth, home: Replica | undefined, uncached: number, needsMs: number): boolean {
    const { tenant, job } = ticket
    const key = `${warmth} ${job.streams} ${home?.name} ${job.exclude ?? ''}`
    if (ticket.line?.key === key) return false
    this.#unfile(ticket)
    const lines = this.#lines.get(tenant) ?? new Map<string, Line>()
    const line = lines.get(key) ?? { key, warmth, tickets: [] }
    this.#lines.set(tenant, lines.set(key, line))
    line.tickets.splice(line.tickets.findLastIndex(({ number }) => number < ticket.number) + 1, 0, ticket)
    this.tickets.add(ticket)
    Object.assign(ticket, { line, home, uncached, needsMs })
    count(ticket, 1)
    return true
  }

  remove(ticket: Ticket): void {
    this.#unfile(ticket)
    this.tickets.delete(ticket)
  }

  /** The tenants that wait, the least served first. */
  tenants(): Tenant[] {
    return [...this.#lines.keys()].sort((a, b) => a.served - b.served)
  }

  /** The first of each of a tenant's lines, in the order in which to try them. */
  heads(tenant: Tenant, now: number): Ticket[] {
    const heads = [...(this.#lines.get(tenant)?.values() ?? [])].map(({ tickets }) => tickets[0] as Ticket)
    const rank = (ticket: Ticket): number => (isOverdue(ticket, now) ? -1 : (ticket.line as Line).warmth)
    return heads.sort((a, b) => rank(a) - rank(b) || a.number - b.number)
  }

  /** Marks the tenant's calls that came before this number. */
  passOver(tenant: Tenant, number: number, now: number, only?: Line): void {
    for (const { tickets } of only ? [only] : (this.#lines.get(tenant)?.values() ?? [])) {
      for (const ticket of tickets) {
        if (ticket.number >= number) break
        ticket.passedOverAt = Math.min(ticket.passedOverAt, now)
      }
    }
  }

  /** The engines' time that passes before a tenant's last call is done, while the others take their turns. */
  waitMs(tenant: Tenant): number {
    let ms = 0
    for (const { waitingMs, weight } of this.#lines.keys()) {
      ms += Math.min(waitingMs, (tenant.waitingMs * weight) / tenant.weight)
    }
    return ms
  }

  #unfile(ticket: Ticket): void {
    const { line, tenant } = ticket
    if (!line) return
    count(ticket, -1)
    ticket.line = undefined
    line.tickets.splice(line.tickets.indexOf(ticket), 1)
    if (line.tickets.length > 0) return
    const lines = this.#lines.get(tenant) as Map<string, Line>
    lines.delete(line.key)
    if (lines.size === 0) this.#lines.delete(tenant)
  }
}

export function isOverdue({ passedOverAt }: Ticket, now: number): boolean {
  return now - passedOverAt >= MAX_PASSED_OVER_MS
}

function count({ tenant, home, uncached, needsMs }: Ticket, sign: 1 | -1): void {
  tenant.waiting += sign
  tenant.waitingMs += sign * needsMs
  if (!home) return
  home.waitingCalls += sign
  home.waitingTokens += sign * uncached
}

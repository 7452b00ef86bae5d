import type { PrefixMatch } from './cache-model.ts'
import { isReturn, type Replica, type Work } from './replica.ts'
import type { Tenant } from './tenant.ts'

/** `prefix`: it holds the longest one. `overflow`: the replica that does is overloaded. `load`: none holds one that counts. */
export type RouteReason = 'prefix' | 'overflow' | 'load'

/** What the shared index says of a prompt. */
export interface Sightings {
  /** How much of it each replica has been sent, by name. */
  readonly tokens: ReadonlyMap<string, number>
  /** The length of a prefix that so many share, such as a system prompt, that it should be on every replica. */
  readonly commonTokens: number
}

/** What it would take to run a call on one replica. */
export interface Option {
  readonly replica: Replica
  readonly match: PrefixMatch<Tenant> | undefined
  readonly heldTokens: number
  /** Whether the call goes on with a conversation that has its room there. */
  readonly resident: boolean
  /** What speaks for the replica: the held tokens that count, and a little for those that it may still hold. */
  readonly pull: number
  cost: number
}

/** A token that is computed again delays the call, takes the engine's time from others, and fills a second cache. */
const RECOMPUTE_COST = 2
/** Chance alone puts a replica a few calls ahead, which should move no conversation, however short. */
const MOVE_COST = 1024
const EVICTED_PULL = 0.1

/** The replicas from best to worst: by their load, plus the cost of computing again what another one holds. */
export function rankReplicas(replicas: readonly Replica[], call: Work, sightings: Sightings | undefined): Option[] {
  const options = replicas.map((replica) => optionOf(replica, call, sightings))
  if (options.length === 1) return options
  const most = options.reduce((pull, option) => Math.max(pull, option.pull), 0)
  for (const option of options) {
    const lost = most - option.pull
    option.cost = option.replica.load + (lost > 0 ? MOVE_COST + RECOMPUTE_COST * lost : 0)
  }
  return options.sort((a, b) => Math.round(a.cost - b.cost) || a.replica.recent - b.replica.recent)
}

export function optionOf(replica: Replica, call: Work, sightings: Sightings | undefined): Option {
  const match = replica.cache.find(call.prefixes)
  const seen = sightings?.tokens.get(replica.name) ?? 0
  const common = sightings?.commonTokens ?? 0
  const known = Math.max(seen, match?.tokens ?? 0)
  const heldTokens = replica.heldTokens(match, seen)
  const goesOn = match && match.tokens === known ? isReturn(match) && !match.segment.yields : true
  return {
    replica,
    match,
    heldTokens,
    resident: goesOn && heldTokens > common && heldTokens >= Math.max(known / 2, call.tokens / 4),
    pull: Math.max(0, heldTokens - common) + EVICTED_PULL * Math.max(0, known - Math.max(heldTokens, common)),
    cost: 0,
  }
}

export function reasonFor(
  { name }: Replica,
  offered: readonly Replica[],
  sightings: Sightings | undefined,
): RouteReason {
  const counted = (replica: string): number =>
    Math.max(0, (sightings?.tokens.get(replica) ?? 0) - (sightings?.commonTokens ?? 0))
  if (offered.some((other) => counted(other.name) > counted(name))) return 'overflow'
  return counted(name) > 0 ? 'prefix' : 'load'
}

/** What is known of one replica when a call is to be routed. */
export interface Candidate {
  /** How many of the prompt's routingKeys it holds, counted to the deepest. */
  readonly depth: number
  /** Its calls in progress. */
  readonly active: number
  /** Its share of the latest calls, in any unit. */
  readonly recent: number
}

/** `prefix`: it holds the longest one. `overflow`: the replica that does is overloaded. `load`: none holds one that counts. */
export type RouteReason = 'prefix' | 'overflow' | 'load'

/** A replica is overloaded with more calls in progress than this multiple of the mean, plus the slack. */
const OVERLOAD_FACTOR = 1.25
/** Among few calls, chance alone puts a replica well above the mean. */
const OVERLOAD_SLACK = 2

/**
 * The replica with the longest prefix that is not overloaded; of equals, the least loaded. A prefix of at most
 * `commonDepth` counts as none. `candidates` must not be empty.
 */
export function chooseReplica<C extends Candidate>(
  candidates: readonly C[],
  commonDepth: number,
): { chosen: C; reason: RouteReason } {
  const mean = candidates.reduce((sum, { active }) => sum + active, 0) / candidates.length
  const counted = ({ depth }: C): number => (depth > commonDepth ? depth : 0)
  const chosen = candidates
    .filter(({ active }) => active <= mean * OVERLOAD_FACTOR + OVERLOAD_SLACK)
    .reduce((best, next) => {
      const gain = counted(next) - counted(best) || best.active - next.active || best.recent - next.recent
      return gain > 0 ? next : best
    })
  if (candidates.some((other) => counted(other) > counted(chosen))) return { chosen, reason: 'overflow' }
  return { chosen, reason: counted(chosen) > 0 ? 'prefix' : 'load' }
}

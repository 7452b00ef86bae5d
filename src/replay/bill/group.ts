import type { Amount } from '../../billing/money.ts'

export const GROUP_NAMES = ['day', 'week', 'month', 'project', 'session', 'model', 'tenant'] as const
export type GroupName = 'day' | 'week' | 'month' | 'project' | 'session' | 'model' | 'tenant'

/** A day is `2026-07-18`, a week its Monday, and a month `2026-07`. Null is for the calls whose log does not say. */
export type GroupKey = { [Name in GroupName]?: string | null }

/** One row of a view. It has a key for each name that the view is grouped by. */
export interface Group extends GroupKey {
  requests: number
  input: number
  cacheRead: number
  cacheWrite: number
  output: number
  /** Null where no call has a price. */
  cost: Amount | null
  costWithoutCache: Amount | null
  /** The part of `cost` that went on cache misses. Null without a price, or where misses were not looked for. */
  missCost: Amount | null
  /** How many of the requests have no price, and so are not in `cost`. */
  unpriced: number
  /** The times of its first call and its last, in epoch milliseconds. */
  first: number | null
  last: number | null
}

/** Records of a log that are in no figure, for one reason. */
export interface LeftOut {
  /** A name for programs, such as `duplicate` or `failed`. */
  reason: string
  count: number
  /** Such as `12 duplicate lines`. */
  description: string
}

/** The parts of a report that say where the money went. */
export interface Views {
  /** The rows that `by` asks for: in order of time, and otherwise the costliest first. */
  groups: Group[]
  /** The whole log as one row, every day, and the costliest projects and sessions with how many there are. */
  breakdown: {
    timeZone: string
    total: Group
    days: Group[]
    projects: Group[]
    projectCount: number
    sessions: Group[]
    sessionCount: number
  }
  leftOut: LeftOut[]
}

import type { MissReason } from '../billing/miss-reasons.ts'

export type Cause = MissReason

/** From a start up to an end, in UTF-16 units. */
export type Range = [start: number, end: number]

/** One reason why a request read less from the cache than it could have. */
export interface Miss {
  cause: Cause
  /** The place in the request as it was sent, such as `messages[0].content`. */
  path: string | null
  /** Where the first difference stands in the string at `path`, in UTF-16 units. */
  offset: number | null
  /** A short excerpt of each request around the difference. */
  before: string | null
  after: string | null
  /** What differs within the two excerpts. */
  changed: { before: Range; after: Range } | null
  /** The tokens that this cause alone keeps from being read. The causes of one request overlap. */
  lostTokens: number
  /** What those cost beyond the cached rate, in US dollars. Null for a model without a price. */
  lostCost: string | null
  fix: string
}

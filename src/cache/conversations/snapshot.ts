import type { RequestBody } from '../../json/body.ts'
import type { Sliced } from '../../native/time-slices.ts'
import type { Sequence } from './radix-tree.ts'

/** Memory that several conversations hold, such as their tools. It is counted once, while any of them is kept. */
export interface Shared {
  readonly bytes: number
  holders: number
}

/** What is kept of a request as it was sent, to compare the next one with. It never changes. */
export interface RequestSnapshot extends Sequence {
  readonly items: number
  /** The memory that is its own. */
  readonly bytes: number
  readonly shared: readonly Shared[]
}

export interface Comparison {
  /** Where the two lists first differ. */
  readonly position: number
  readonly equalItems: number
}

/** A request of which only the new part has been parsed and held to the limits. */
export interface PartialParse<T extends RequestSnapshot> {
  readonly body: RequestBody
  /** Whether its `tools` are those of the earlier request. */
  readonly sameTools: boolean
  /** Once the body has been read. Its first `openingItems` are system messages. Undefined if it cannot be kept. */
  takeSnapshot(openingItems: number): T | undefined
}

/** A request as it has just arrived: bytes, or a parsed value. */
export interface Incoming<T extends RequestSnapshot = RequestSnapshot> extends Sequence {
  /** Whether its body is whole, and its strings are the caller's. */
  readonly parsed: boolean
  compare(earlier: T): Comparison
  /** Leaves out the first `kept` items, which equal those of `earlier`. Undefined on any doubt. */
  parseRest(earlier: T | undefined, kept: number): Sliced<PartialParse<T> | undefined>
}

/** A shorter request is read again as quickly as it is looked up. */
export const MIN_KEPT_BYTES = 2048

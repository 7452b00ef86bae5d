import type { Diagnosis } from '../../misses/diagnose.ts'
import type { SeenPair } from '../../misses/seen.ts'
import type { FixedEnd } from '../findings/families.ts'
import type { Draft } from './draft.ts'

/** What a fix must know of the family that it is made for. */
export interface Shape {
  /** Where the prefix that its conversations share ends. */
  readonly end: FixedEnd | undefined
  /** Whether it has follow-ups. */
  readonly converses: boolean
}

/** A finding's fix for one family: a function on requests, and the sentence that describes it. */
export interface Remedy {
  /** Sees each miss of the finding, to find out all that varies. */
  learn?(diagnosis: Diagnosis, pair: SeenPair): void
  apply(draft: Draft, shape: Shape): void
  /** Someone who does what it says gets what `apply` gives. */
  describe(shape: Shape): string
  /** Whether the model then reads other text, or the same in another order. */
  readonly changesPrompt: boolean
}

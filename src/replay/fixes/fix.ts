import type { Diagnosis } from '../../misses/classify/diagnose.ts'
import type { FixedEnd } from '../findings/clusters.ts'
import type { RequestPair } from '../findings/metered-request.ts'
import type { RequestEdit } from './request-edit.ts'

/** What a fix must know of the cluster that it is made for. */
export interface ClusterShape {
  /** Where the prefix that its conversations share ends. */
  readonly end: FixedEnd | undefined
  /** Whether it has follow-ups. */
  readonly converses: boolean
}

/** A finding's fix for one cluster: a function on requests, and the sentence that describes it. */
export interface Fix {
  /** Sees each miss of the finding, to find out all that varies. */
  learn?(diagnosis: Diagnosis, pair: RequestPair): void
  apply(edit: RequestEdit, shape: ClusterShape): void
  /** Someone who does what it says gets what `apply` gives. */
  describe(shape: ClusterShape): string
  /** Whether the model then reads other text, or the same in another order. */
  readonly changesPrompt: boolean
  /** Set where it edits nothing, and holds a request back until its prefix can be read. */
  readonly waits?: true
}

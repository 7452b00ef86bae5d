// What an analysis is given of a log.
import type { Miss } from '../../misses/miss.ts'
import type { LogEntry } from '../import/entry.ts'
import type { LoggedRequest, LogPlace } from '../import/read.ts'

export interface AnalysisOptions {
  onFixed?: ((line: string) => unknown) | undefined
  onMisses?: ((misses: Miss[], request: LogPlace) => void) | undefined
}

/** A call with its prompt. Every reading of a log gives it the same number. */
export interface NumberedRequest {
  readonly request: LoggedRequest
  readonly number: number
  readonly at: number
}

/** The log, for a second look. */
export interface Rereader {
  /** Reads the calls with prompts again, in the same order. */
  requests(): Iterable<NumberedRequest>
  /** Rebuilds the request of a call that was billed from its usage, where its log holds the pieces. It is slow. */
  promptAt(place: LogPlace): Promise<LogEntry | undefined>
}

import { LeftOutCounts } from './left-out.ts'
import { SpanTree } from './span-tree.ts'
import { StatedCosts } from './stated-costs.ts'

/** What the readers of one log's files learn, besides its calls. */
export class ImportContext {
  readonly leftOut: LeftOutCounts = new LeftOutCounts()
  readonly spans: SpanTree = new SpanTree()
  readonly statedCosts: StatedCosts = new StatedCosts()
  /** The titles of the other programs' formats that were read. */
  readonly formats: Set<string> = new Set()
  /** The working folder that each of Claude Code's project folders is named after. */
  readonly projectPaths: Map<string, string> = new Map()
  /** The transcripts whose calls' requests can be rebuilt. */
  readonly filesWithRequests: Set<string> = new Set()
  /** The files that were read as part of another file's record. */
  readonly joinedFiles: Set<string> = new Set()
}

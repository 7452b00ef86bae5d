import type { Amount } from '../../billing/money.ts'
import type { Cause, Miss } from '../../misses/miss.ts'
import type { Placement } from '../../providers/placements.ts'
import type { Views } from '../bill/group.ts'
import type { LogPlace, LogProblem } from '../import/read.ts'

/** What a replay finds, as `--json` prints it. Amounts are null where no model has a price. */
export interface Report extends Views {
  summary: Totals
  /** The costliest first. */
  models: (Totals & { model: string; policy: string })[]
  findings: Finding[]
  /** What the findings rest on. Null where none were looked for. */
  coverage: Coverage | null
  /** The log as our index serves it, then with each fix added in turn. Empty if no fix is offered. */
  fixes: FixStep[]
  /** One request before the fixes and after them, as a line for each of its blocks. */
  example: { request: LogPlace; before: string[]; after: string[] } | null
  unreadWrites: UnreadWrites
  families: FamilyReport[]
  comparisons: ModelComparison[]
  timeline: Period[]
  assumptions: string[]
  /** How many lines could not be metered, and the first of them. */
  badLines: { count: number; first: LogProblem[] }
}

export interface Coverage {
  /** The calls whose prompts the log holds, which are those that `predicted`, the fixes and the comparisons cover. */
  prompts: { requests: number; input: number; cacheRead: number }
  /** How many calls without a prompt belong to a conversation, so that each could be set beside the one before. */
  usageOnly: number
}

export interface Totals {
  requests: number
  input: number
  cacheRead: number
  cacheWrite: number
  output: number
  cost: Amount | null
  costWithoutCache: Amount | null
  /** The index's own counts. They differ from those above where the provider's usage is the bill. */
  predicted: { cacheRead: number; cacheWrite: number }
}

/** The misses of one cause at one place. The excerpts and the path are those of the costliest. */
export interface Finding extends Omit<Miss, 'cause'> {
  cause: Exclude<Cause, 'none'> | 'never_read' | 'read_dropped'
  requests: number
  models: string[]
  /** The costliest miss, and the request that it should have matched. */
  example: { request: LogPlace; earlier: LogPlace | null }
  /** The places of the costliest misses, up to five. */
  lines: LogPlace[]
  /** What its fix takes off the cost, after the fixes before it. Null without a price or a replayed fix. */
  saving: Amount | null
  /** The same in billed tokens, which an unpriced model has too. */
  savedTokens: number | null
  /** False where the requests are not at fault, where fixing them would not pay, or where the loss is slight. */
  actionable: boolean
}

/** The log's bill in one replay. */
export interface Outcome {
  input: number
  cacheRead: number
  cacheWrite: number
  /** The charge in tokens at the input rate, which ranks outcomes that have no price. */
  billed: number
  cost: Amount | null
}

export interface FixStep extends Outcome {
  /** Its place in `findings`; null for the log as it is. */
  finding: number | null
}

export interface UnreadWrites {
  writes: number
  tokens: number
  /** What they cost beyond the input rate. */
  extraCost: Amount | null
}

/** One way to cache. */
export interface Setup {
  policy: string
  lifetime: string | null
  /** Null for a policy without markers. */
  placement: Placement | null
}

export interface Choice extends Setup, Outcome {
  /** The block that takes the fixed marker, and where to split its text if the fixed part ends within it. */
  path: string | null
  offset: number | null
}

export interface ModelComparison {
  model: string
  /** The log as our index serves it, and with the fixes of these `findings`. */
  asItIs: Outcome
  withFixes: (Outcome & { findings: number[] }) | null
  /** The log's text as it is, the cheapest first. `available` is false for a policy that the model's provider does not offer. */
  setups: (Setup & Outcome & { available: boolean })[]
  /** Null where each costs more than the log as it is. */
  cheapest: Choice | null
}

/** Requests that open alike: one application's, as a rule. */
export interface FamilyReport {
  model: string
  /** Its first words. Null for the requests that open like no other. */
  opening: string | null
  requests: number
  /** In a typical request, once the findings are fixed. */
  fixedTokens: number
  varyingTokens: number
  input: number
  cacheRead: number
  cheapest: Choice | null
}

export interface Period {
  /** Epoch milliseconds; for a log without times, milliseconds from its start. */
  start: number
  seconds: number
  assumed: boolean
  /** In dollars, as plain numbers: these are for drawing. */
  cost: number
  missCost: number
  requests: number
  input: number
  cacheRead: number
  cacheWrite: number
}

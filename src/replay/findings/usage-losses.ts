// What usage and times alone show of one call, where a log does not hold its prompt.
import type { BlockPolicy, MarkerPolicy } from '../../cache/policy.ts'
import { USUAL_REPLY_DELAY_MS } from '../../misses/classify/cache-faults.ts'
import type { BilledUsage } from '../bill/types.ts'

export type UsageCause = 'expired' | 'model_changed' | 'read_dropped' | 'marker_too_early' | 'concurrent'

/** One call of a conversation. */
export interface UsageStep extends Pick<BilledUsage, 'file' | 'line' | 'at' | 'model' | 'tokens' | 'rates'> {
  /** The prefix that it left in the cache, and for how long. */
  readonly held: number
  readonly seconds: number
  /** When that could first be read. */
  readableAt: number
  /** Whether it paid for a write that is still to be read. */
  unread: boolean
  /** For how many turns in a row the prompt has grown beyond its last marker. */
  unmarkedTurns: number
}

export interface UsageLoss {
  readonly cause: UsageCause
  readonly tokens: number
  readonly earlier: UsageStep
}

/** A hit ends at a block or a marker, so it always falls a little short of the prompt before. */
const MIN_LOST_SHARE = 0.2
const WHOLE_READ = 0.97
/** A prompt that shrinks by more has been compacted, or is another conversation's. */
const MAX_SHRINKING = 1.25
/** Unrelated questions seldom grow longer so many times in a row. */
const MIN_UNMARKED_TURNS = 4
const LEAST_LOSS = 1024

export function lifetimeWritten({ tokens: { cacheWriteByTtl } }: Pick<BilledUsage, 'tokens'>): string {
  for (const ttl in cacheWriteByTtl) if (cacheWriteByTtl[ttl]) return ttl
  return ''
}

/** The call that this one goes on from, on its own model. */
export function stepBefore({ model, tokens }: BilledUsage, steps: readonly UsageStep[]): UsageStep | undefined {
  let found: UsageStep | undefined
  for (let at = steps.length - 1; at >= 0; at--) {
    const step = steps[at] as UsageStep
    if (step.model.name !== model.name || step.tokens.input > MAX_SHRINKING * tokens.input) continue
    // Subagents may take turns in one session, so a call that reads just what another left goes on from that one.
    if (tokens.cacheRead <= step.held && tokens.cacheRead >= WHOLE_READ * step.held && step.held > 0) return step
    found ??= step
  }
  return found
}

/** A call that only read keeps the lifetime of the one before. Where that is unknown, the longest invents no expiry. */
export function stepOf(
  call: BilledUsage,
  policy: MarkerPolicy | BlockPolicy,
  before: UsageStep | undefined,
): UsageStep {
  const { file, line, at, model, tokens, rates, replyTime, timed, inRange } = call
  const markers = policy.stores === 'markers'
  const held = markers ? tokens.cacheRead + tokens.cacheWrite : tokens.input
  const seconds = markers
    ? (policy.lifetimes[lifetimeWritten(call)]?.seconds ?? before?.seconds ?? longestOf(policy))
    : policy.ttlSeconds
  const growsUnmarked = before !== undefined && held > 0 && held === before.held && tokens.input > before.tokens.input
  return {
    file,
    line,
    at,
    model,
    tokens,
    rates,
    held,
    seconds,
    readableAt: timed ? (replyTime ?? at + USUAL_REPLY_DELAY_MS) : 0,
    unread: inRange && tokens.cacheWrite > 0,
    unmarkedTurns: growsUnmarked ? before.unmarkedTurns + 1 : 0,
  }
}

/** What a call lost of the prefix that its conversation had left. Without a time of its own, nothing is known to expire. */
export function lossWithin(
  step: UsageStep,
  own: UsageStep | undefined,
  last: UsageStep | undefined,
  timed: boolean,
): UsageLoss | undefined {
  const { model, at, tokens } = step
  const switched =
    last !== undefined &&
    last.model.name !== model.name &&
    last.tokens.input <= tokens.input &&
    last.held > (own?.held ?? 0) &&
    at - last.at <= last.seconds * 1000
  const earlier = switched ? last : own
  if (!earlier) return undefined
  const least = Math.max(model.policy.minTokens, LEAST_LOSS)
  const lost = Math.min(earlier.held, tokens.input) - tokens.cacheRead
  if (lost < Math.max(least, earlier.held * MIN_LOST_SHARE)) {
    const resent = earlier.tokens.input - tokens.cacheRead
    return step.unmarkedTurns >= MIN_UNMARKED_TURNS && resent >= least
      ? { cause: 'marker_too_early', tokens: resent, earlier }
      : undefined
  }
  if (switched) return { cause: 'model_changed', tokens: lost, earlier }
  if (timed && at - earlier.at > earlier.seconds * 1000) return { cause: 'expired', tokens: lost, earlier }
  // Without markers, nothing says that the prompt before was meant to be read whole: only a fall shows a loss.
  const fell = tokens.cacheRead < (1 - MIN_LOST_SHARE) * earlier.tokens.cacheRead
  return model.policy.stores === 'markers' || fell ? { cause: 'read_dropped', tokens: lost, earlier } : undefined
}

/** Two writes that end at the very same token, the second before the first could be read, are of one prefix. */
export function lossToWriter(step: UsageStep, writer: UsageStep | undefined): UsageLoss | undefined {
  if (writer?.held !== step.held || writer.model.name !== step.model.name) return undefined
  if (step.readableAt === 0 || step.at >= writer.readableAt || step.tokens.cacheWrite < LEAST_LOSS) return undefined
  step.readableAt = writer.readableAt
  return { cause: 'concurrent', tokens: step.tokens.cacheWrite, earlier: writer }
}

function longestOf({ lifetimes }: MarkerPolicy): number {
  let longest = 0
  for (const ttl in lifetimes) longest = Math.max(longest, lifetimes[ttl]?.seconds ?? 0)
  return longest
}

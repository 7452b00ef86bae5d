import { invalid, type Path } from '../json/path.ts'
import { isObject, type JsonObject } from '../json/values.ts'
import type { Conversation, Marker } from '../prompt/conversation.ts'
import type { PromptPart } from '../prompt/prompt.ts'
import type { Lifetime, MarkerPolicy } from './policy.ts'

/** A marker that the policy accepted. */
export interface Breakpoint {
  /** Its part's number in the prompt. */
  readonly part: number
  readonly ttl: string
  readonly seconds: number
  readonly path: Path
}

/** An object that may name a `ttl`, and where it stands. */
interface MarkerOptions extends Marker {
  readonly value: JsonObject
}

const NO_OPTIONS: Marker = { value: {}, path: ['prompt_cache_options'] }
const SECONDS_IN: Record<string, number> = { s: 1, m: 60, h: 3600 }

export function canBeMarked(part: PromptPart): boolean {
  return part.kind === 'text' ? part.text !== '' : part.kind !== 'reasoning' && part.kind !== 'setting'
}

/** The request's markers in prompt order, or the error that the provider would answer with. */
export function findBreakpoints(
  conversation: Conversation,
  parts: readonly PromptPart[],
  policy: MarkerPolicy,
): Breakpoint[] {
  const options = checkedOptions(conversation)
  const marked: Breakpoint[] = []
  parts.forEach((part, index) => {
    if (part.kind !== 'setting' && part.marker && canBeMarked(part)) {
      marked.push(accept(index, part.marker, options, policy))
    }
  })
  const last = parts.findLastIndex(canBeMarked)
  if (policy.markerRules === 'openai') return openaiRules(marked, last, options, policy)
  const automatic = conversation.marker && last >= 0 ? accept(last, conversation.marker, options, policy) : undefined
  return anthropicRules(marked, automatic, policy)
}

function checkedOptions({ markerOptions = NO_OPTIONS }: Conversation): MarkerOptions {
  const { value, path } = markerOptions
  if (!isObject(value)) throw invalid(path, 'must be an object')
  if (value.mode != null && value.mode !== 'implicit' && value.mode !== 'explicit') {
    throw invalid([...path, 'mode'], `must be 'implicit' or 'explicit'`)
  }
  return { value, path }
}

/** `automatic` is the request's own marker, on its last eligible part. */
function anthropicRules(marked: Breakpoint[], automatic: Breakpoint | undefined, policy: MarkerPolicy): Breakpoint[] {
  if (automatic) {
    const newest = marked.at(-1)
    if (newest?.part !== automatic.part) marked.push(automatic)
    else if (newest.ttl !== automatic.ttl)
      throw invalid(automatic.path, `has a different ttl from the last block's marker`)
  }
  const excess = marked[policy.maxMarkers]
  if (excess) throw invalid(excess.path, `is one marker too many: at most ${policy.maxMarkers} are allowed`)
  marked.toSorted(toolsAsSent).forEach((breakpoint, index, asSent) => {
    const before = asSent[index - 1]
    if (before && breakpoint.seconds > before.seconds) {
      throw invalid(breakpoint.path, `has ttl ${breakpoint.ttl}, and must not come after a marker of ${before.ttl}`)
    }
  })
  return marked
}

/** The prompt puts web tools after the others, which must not make a valid order of lifetimes an error. */
function toolsAsSent({ path: a }: Breakpoint, { path: b }: Breakpoint): number {
  return a[0] === 'tools' && b[0] === 'tools' ? Number(a[1]) - Number(b[1]) : 0
}

/** The newest markers count and older ones lapse. Unless the request opts out, one of the slots goes to its end. */
function openaiRules(marked: Breakpoint[], last: number, options: MarkerOptions, policy: MarkerPolicy): Breakpoint[] {
  if (options.value.mode === 'explicit' || last < 0) return marked.slice(-policy.maxMarkers)
  const newest = marked.slice(Math.max(0, marked.length - (policy.maxMarkers - 1)))
  return newest.at(-1)?.part === last ? newest : [...newest, lasting(last, options.path, options, policy)]
}

function accept(part: number, { value, path }: Marker, options: MarkerOptions, policy: MarkerPolicy): Breakpoint {
  if (!isObject(value)) throw invalid(path, 'must be an object')
  if (path.at(-1) === 'cache_control') {
    if (value.type !== 'ephemeral') throw invalid([...path, 'type'], `must be 'ephemeral'`)
    return lasting(part, path, { value, path }, policy)
  }
  if (value.mode != null && value.mode !== 'explicit') throw invalid([...path, 'mode'], `must be 'explicit'`)
  // The request's `ttl` serves each breakpoint that names none.
  return lasting(part, path, value.ttl == null ? options : { value, path }, policy)
}

/** The breakpoint at `path`, with the lifetime that `asking` names. */
function lasting(part: number, path: Path, asking: MarkerOptions, policy: MarkerPolicy): Breakpoint {
  const { ttl } = asking.value
  const offered = Object.entries(policy.lifetimes)
  const exact = policy.markerRules === 'anthropic' && path.at(-1) === 'cache_control'
  const chosen =
    ttl == null
      ? offered[0]
      : (offered.find(([name]) => name === ttl) ?? (exact ? undefined : shortestCovering(offered, ttl)))
  if (!chosen) throw invalid([...asking.path, 'ttl'], `must be one of ${offered.map(([name]) => name).join(', ')}`)
  return { part, ttl: chosen[0], seconds: chosen[1].seconds, path }
}

/** OpenAI's `ttl` is a guaranteed minimum, which any longer lifetime meets. */
function shortestCovering(offered: [string, Lifetime][], ttl: unknown): [string, Lifetime] | undefined {
  const [, amount, unit = ''] = /^(\d+)([smh])$/.exec(typeof ttl === 'string' ? ttl : '') ?? []
  const seconds = Number(amount) * (SECONDS_IN[unit] ?? Number.NaN)
  return offered.filter(([, lifetime]) => lifetime.seconds >= seconds).sort((a, b) => a[1].seconds - b[1].seconds)[0]
}

/** Whether a part takes a position of its own in the lookback. A run of tool calls, or of results, shares one. */
export function opensPosition(part: PromptPart, before: PromptPart | undefined): boolean {
  if (part.kind === 'setting' || part.nested) return false
  if (part.kind === 'tool_call') return before?.kind !== 'tool_call'
  return part.kind !== 'tool_result' || before?.role !== 'tool'
}

/** The parts at whose end a stored prefix can be found, in prompt order. */
export function partsInReach(
  parts: readonly PromptPart[],
  breakpoints: readonly Breakpoint[],
  lookback: number,
): number[] {
  const reached: number[] = []
  let floor = 0
  for (const breakpoint of breakpoints) {
    let first = breakpoint.part
    for (let positions = 0; first > floor; first--) {
      if (opensPosition(parts[first] as PromptPart, parts[first - 1]) && ++positions === lookback) break
    }
    for (let part = first; part <= breakpoint.part; part++) reached.push(part)
    floor = breakpoint.part + 1
  }
  return reached
}

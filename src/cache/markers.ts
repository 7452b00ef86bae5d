import type { Conversation, Marker } from '../conversation/conversation.ts'
import { isObject } from '../conversation/json.ts'
import { invalid, type Path } from '../conversation/path.ts'
import type { PromptPart } from '../conversation/prompt.ts'
import type { Lifetime, MarkerPolicy } from './policy.ts'

/** A marker that the policy accepted. */
export interface Breakpoint {
  /** Its part's number in the prompt. */
  readonly part: number
  readonly ttl: string
  readonly seconds: number
  readonly path: Path
}

const SECONDS_IN: Record<string, number> = { s: 1, m: 60, h: 3600 }

const canBeMarked = (part: PromptPart): boolean => part.kind !== 'reasoning' && part.kind !== 'setting'

/** The request's markers in prompt order, or the error that the provider would answer with. */
export function findBreakpoints(
  conversation: Conversation,
  parts: readonly PromptPart[],
  policy: MarkerPolicy,
): Breakpoint[] {
  const marked: Breakpoint[] = []
  parts.forEach((part, index) => {
    if (part.kind !== 'setting' && part.marker && canBeMarked(part)) marked.push(accept(index, part.marker, policy))
  })
  const last = parts.findLastIndex(canBeMarked)
  const rules = policy.markerRules === 'openai' ? openaiRules : anthropicRules
  return rules(marked, last, conversation, policy)
}

function anthropicRules(
  marked: Breakpoint[],
  last: number,
  { marker }: Conversation,
  policy: MarkerPolicy,
): Breakpoint[] {
  if (marker && last >= 0) {
    const automatic = accept(last, marker, policy)
    const newest = marked.at(-1)
    if (newest?.part !== last) marked.push(automatic)
    else if (newest.ttl !== automatic.ttl) throw invalid(marker.path, `has another ttl than the last block's marker`)
  }
  const excess = marked[policy.maxMarkers]
  if (excess) throw invalid(excess.path, `is one marker too many: at most ${policy.maxMarkers} are allowed`)
  marked.forEach((breakpoint, index) => {
    const before = marked[index - 1]
    if (before && breakpoint.seconds > before.seconds) {
      throw invalid(breakpoint.path, `has ttl ${breakpoint.ttl}, and must not come after a marker of ${before.ttl}`)
    }
  })
  return marked
}

/** The newest markers count and older ones lapse. Unless the request opts out, its end is marked too. */
function openaiRules(
  marked: Breakpoint[],
  last: number,
  conversation: Conversation,
  policy: MarkerPolicy,
): Breakpoint[] {
  const options = conversation.markerOptions ?? { value: {}, path: ['prompt_cache_options'] }
  const optedOut = isObject(options.value) && options.value.mode === 'explicit'
  if (!optedOut && last >= 0 && marked.at(-1)?.part !== last) marked.push(accept(last, options, policy))
  return marked.slice(-policy.maxMarkers)
}

function accept(part: number, { value, path }: Marker, policy: MarkerPolicy): Breakpoint {
  if (!isObject(value)) throw invalid(path, 'must be an object')
  const anthropic = path.at(-1) === 'cache_control'
  if (anthropic && value.type !== 'ephemeral') throw invalid([...path, 'type'], `must be 'ephemeral'`)

  const offered = Object.entries(policy.lifetimes)
  const chosen =
    value.ttl == null
      ? offered[0]
      : (offered.find(([ttl]) => ttl === value.ttl) ?? (anthropic ? undefined : shortestCovering(offered, value.ttl)))
  if (!chosen) throw invalid([...path, 'ttl'], `must be one of ${offered.map(([ttl]) => ttl).join(', ')}`)
  return { part, ttl: chosen[0], seconds: chosen[1].seconds, path }
}

/** OpenAI's `ttl` is a guaranteed minimum, which any longer lifetime meets. */
function shortestCovering(offered: [string, Lifetime][], ttl: unknown): [string, Lifetime] | undefined {
  const [, amount, unit = ''] = /^(\d+)([smh])$/.exec(String(ttl)) ?? []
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

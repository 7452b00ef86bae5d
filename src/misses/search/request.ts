// What the meter hands over for a request to be explained.
import type { CacheKeys } from '../../cache/cache-keys.ts'
import type { Breakpoint } from '../../cache/markers.ts'
import type { Plan } from '../../cache/plan.ts'
import type { Match } from '../../cache/stores/store.ts'
import type { Path } from '../../json/path.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { Prompt, PromptPart } from '../../prompt/prompt.ts'
import type { Outline, Outlined } from '../compare/outline.ts'

export interface PlannedRequest extends Outlined {
  readonly conversation: Conversation
  readonly prompt: Prompt
  readonly plan: Plan
}

export type RequestOutline = Outline<PlannedRequest>

/** A request whose prefix has been looked up in the cache. */
export interface LookedUpRequest extends PlannedRequest {
  readonly tenant: string
  readonly at: number
  /** The length of what the cache matches, which under a template is the rendering and not the plan. */
  readonly promptTokens: number
  readonly rendered: boolean
  readonly breakpoints: readonly Breakpoint[]
  readonly cacheKeys: CacheKeys
  readonly match: Match
}

/** A request's text, decoded on demand. It serves during the search, so that an open call holds none. */
export interface RequestText {
  part(index: number): PromptPart | undefined
  /** What the body holds at a path. */
  sent(path: Path): unknown
  /** A part of the turn that the meter read this request against, by a word of its digest. */
  earlierPart(digest: number): PromptPart | undefined
}

import type { MissReason } from '../billing/miss-reasons.ts'

export interface CauseText {
  /** A heading of a few words. */
  readonly title: string
  /** What happened, for someone who has not read the manual. */
  readonly meaning: string
  readonly fix: string
  /** Set where the fix moves text to the end, which under markers saves nothing unless a marker stands before it. */
  readonly moves?: true
}

export const MARK_BEFORE_IT =
  'Put the moved text in a block of its own, with a cache marker on the block before it and none after. Send no top-level cache_control.'

const move = (title: string, meaning: string, what: string): CauseText => ({
  title,
  meaning,
  fix: `Move ${what} to the end of the last message, and leave it out of that message on later turns.`,
  moves: true,
})

/** What each cause means and what to do about it, wherever a miss is shown. */
export const CAUSES: Record<MissReason, CauseText> = {
  none: {
    title: 'Nothing was missed',
    meaning: 'The call read everything that earlier calls had cached for it.',
    fix: 'Nothing to fix.',
  },
  first_seen: {
    title: 'A first request',
    meaning: 'No earlier request began like this one.',
    fix: 'Nothing to fix.',
  },
  timestamp: move(
    'A date or a time changes',
    'A date or a time changed, so everything after it missed the cache.',
    'the date and time',
  ),
  identifier: move('An id changes', 'An id changed, so everything after it missed the cache.', 'the id'),
  system_changed: move('The system prompt changes', 'The system prompt changed.', 'what varies in the system prompt'),
  varying_prefix: move(
    'Fixed text comes after text that varies',
    'Text that is the same in every request comes after text that varies, so it cannot be cached.',
    'the text that varies',
  ),
  key_order: {
    title: 'JSON keys change their order',
    meaning: 'The same JSON came with another key order or spacing.',
    fix: 'Write this JSON with sorted keys and the same spacing every time.',
  },
  content_reordered: {
    title: 'The same content comes in another order',
    meaning: 'The same examples, blocks or turns came in another order.',
    fix: 'Send them in one fixed order.',
  },
  tools_reordered: {
    title: 'The tools change their order',
    meaning: 'The same tools came in another order.',
    fix: 'Send the tools in one fixed order, such as by name.',
  },
  tools_changed: {
    title: 'A tool definition changes',
    meaning: 'A tool definition was added, removed or edited.',
    fix: 'Send the same tool definitions in every request, and say in a message which of them apply.',
  },
  history_edited: {
    title: 'An earlier message is edited',
    meaning: 'An earlier message of the conversation changed, so everything after it missed the cache.',
    fix: 'Only add to the end of the history. If you edit it to save tokens, do so rarely, and make many edits at once.',
  },
  history_trimmed: {
    title: 'Earlier messages are dropped',
    meaning: 'Earlier messages were dropped, so everything after them missed the cache.',
    fix: 'Trim the history rarely, and by a lot each time: everything after a cut misses the cache.',
  },
  model_changed: {
    title: 'The conversation changes its model',
    meaning: 'The conversation moved to another model.',
    fix: 'Keep a conversation on one model, since each model has a cache of its own.',
  },
  setting_changed: {
    title: 'A setting changes',
    meaning: 'A setting that affects the prompt changed, such as the reasoning effort.',
    fix: 'Keep this setting the same in requests that share a prefix.',
  },
  below_minimum: {
    title: 'The prefix is too short to cache',
    meaning: 'The shared prefix is shorter than the minimum that this model caches.',
    fix: 'Put all the text that never changes first, or use a model with a lower minimum.',
  },
  no_marker: {
    title: 'The requests have no cache marker',
    meaning: 'This model caches only up to a cache marker, such as cache_control, and a request had none.',
    fix: 'Put cache_control on the last block that stays the same, and in a conversation on the newest turn too.',
  },
  marker_on_varying_part: {
    title: 'A marker covers text that changes',
    meaning: 'The cache marker comes after text that changes, or that the next turn does not send.',
    fix: 'Put the marker on the last block that stays the same.',
  },
  beyond_lookback: {
    title: 'A marker is too far from the stored prefix',
    meaning: 'A marker looks back only a few blocks for a cached prefix, and this prefix ended further back.',
    fix: 'Add a marker where the last request ended.',
  },
  marker_too_early: {
    title: 'Text that is sent again is not marked',
    meaning: 'Text after the last marker, such as the history, is sent again and never cached.',
    fix: 'Put cache_control on the last block that is sent again. In a conversation, that is the newest turn.',
  },
  concurrent: {
    title: 'Calls are sent at once to a cold cache',
    meaning: 'Calls with one prefix were sent at once, before the first of them had cached it.',
    fix: 'Send one call first, and the others once its reply has begun.',
  },
  expired: {
    title: 'The cache expires between calls',
    meaning: 'The prefix had gone unused for longer than its lifetime.',
    fix: 'Send such requests closer together, or ask for a longer lifetime where the model has one.',
  },
  evicted: {
    title: 'The cache is full',
    meaning: "The meter's index of cached prefixes was full, and had evicted this one.",
    fix: "The requests are not at fault. If the model sets capacityTokens, the operator can give the engine a larger cache, and raise that setting to match. Otherwise the index needs more memory: raise maxMemoryBytes, or Redis's maxmemory.",
  },
  template_changed: {
    title: 'The chat template rewrites earlier turns',
    meaning:
      "The model's chat template rendered earlier turns differently, for example by dropping their reasoning or printing the date.",
    fix: 'The requests are not at fault. The operator can serve a template that keeps earlier turns as they were.',
  },
  upstream_miss: {
    title: 'The engine or the provider misses',
    meaning: 'The prefix had been sent before, but the engine or the provider did not reuse it.',
    fix: 'The requests are not at fault. The operator can run cachemeter doctor, to check that the engine caches prefixes and reports its hits. If it does, it probably evicted this prefix, and needs a larger cache or another replica.',
  },
  cache_off: {
    title: 'The model caches nothing',
    meaning: 'This model caches nothing.',
    fix: "Use a model that caches, or have the operator set this model's cache to automatic or explicit.",
  },
}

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
  'Give it a block of its own, with a marker on the block before it and none after: no top-level cache_control.'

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
    meaning: 'The call read all that an earlier one had stored.',
    fix: 'Nothing to fix.',
  },
  first_seen: {
    title: 'A first request',
    meaning: 'No earlier request began like this one.',
    fix: 'Nothing to fix.',
  },
  timestamp: move(
    'A date or a time changes',
    'A date or a time changed, and all that follows it was sent anew.',
    'the date and time',
  ),
  identifier: move('An id changes', 'An id changed, and all that follows it was sent anew.', 'the id'),
  system_changed: move('The system prompt changes', 'The system prompt changed.', 'what varies in the system prompt'),
  varying_prefix: move(
    'Fixed text stands behind text that varies',
    'Text that is the same every time stands behind text that varies.',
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
    meaning: 'An earlier message was not sent again as it was.',
    fix: 'Only add to the end of the history. If you edit it to save tokens, do so seldom and in batches.',
  },
  history_trimmed: {
    title: 'Earlier messages are dropped',
    meaning: 'Earlier messages were dropped, which loses all that follows them.',
    fix: 'Trim the history seldom and by a lot: each trim loses all that follows the cut.',
  },
  model_changed: {
    title: 'The conversation changes its model',
    meaning: 'The conversation moved to another model.',
    fix: 'Keep a conversation on one model, since each model has a cache of its own.',
  },
  setting_changed: {
    title: 'A setting changes',
    meaning: 'A setting that reaches the prompt changed, such as the reasoning effort.',
    fix: 'Keep this setting the same in requests that share a prefix.',
  },
  below_minimum: {
    title: 'The prefix is too short to cache',
    meaning: 'The shared prefix is shorter than the least that this model caches.',
    fix: 'Put all that is fixed first, or use a model with a lower minimum.',
  },
  no_marker: {
    title: 'The requests have no cache marker',
    meaning: 'This model caches up to a marker, and a request had none.',
    fix: 'Put cache_control on the last block that stays the same, and in a conversation on the newest turn too.',
  },
  marker_on_varying_part: {
    title: 'A marker covers text that changes',
    meaning: 'The marker stands after text that changes, or that is gone on the next turn.',
    fix: 'Put the marker on the last block that stays the same.',
  },
  beyond_lookback: {
    title: 'A marker is too far from the stored prefix',
    meaning: 'The stored prefix lies too far before the marker to be found.',
    fix: 'Add a marker where the last request ended.',
  },
  marker_too_early: {
    title: 'Text that is sent again is not marked',
    meaning: 'Text after the last marker, such as the history, is sent again and never cached.',
    fix: 'Put cache_control on the last block that is sent again. In a conversation, that is the newest turn.',
  },
  concurrent: {
    title: 'Calls are sent at once to a cold cache',
    meaning: 'Calls with one prefix were sent at once, before the first of them had stored it.',
    fix: 'Send one call first, and the others once its reply has begun.',
  },
  expired: {
    title: 'The cache expires between calls',
    meaning: 'The prefix had gone unused for longer than its lifetime.',
    fix: 'Send such requests closer together, or ask for a longer lifetime where the model has one.',
  },
  evicted: {
    title: 'The cache is full',
    meaning: 'The cache was full, and had dropped the prefix.',
    fix: "The requests are not at fault. The operator can give the engine a larger cache, and raise the model's capacityTokens or maxMemoryBytes to match.",
  },
  template_changed: {
    title: 'The chat template rewrites earlier turns',
    meaning:
      "The model's chat template rendered earlier turns anew, as when it drops their reasoning or holds the date.",
    fix: 'The requests are not at fault. The operator can serve a template that keeps earlier turns as they were.',
  },
  upstream_miss: {
    title: 'The engine or the provider misses',
    meaning: 'The prefix had been sent before, but the engine or the provider did not reuse it.',
    fix: 'The requests are not at fault. The operator can run cachemeter doctor, to check that the prefix cache of the engine is on and reported.',
  },
  cache_off: {
    title: 'The model caches nothing',
    meaning: 'This model caches nothing.',
    fix: "Use a model that caches, or have the operator set this model's cache to automatic or explicit.",
  },
}

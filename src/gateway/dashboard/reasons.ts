import type { MissReason } from '../../billing/miss-reasons.ts'

/** What each miss reason means, for someone who has not read the manual. */
export const MEANINGS: Record<MissReason, string> = {
  none: 'The call read all that an earlier one had stored.',
  first_seen: 'No earlier request began like this one.',
  model_changed: 'The conversation moved to another model, which has a cache of its own.',
  setting_changed: 'A setting that reaches the prompt changed, such as the reasoning effort.',
  tools_reordered: 'The same tools came in another order.',
  tools_changed: 'A tool definition was added, removed or edited.',
  system_changed: 'The system prompt changed. A time or an id in it is the usual cause.',
  history_edited: 'An earlier message was not sent again as it was.',
  history_trimmed: 'Earlier messages were dropped, which loses all that follows them.',
  below_minimum: 'The shared prefix is shorter than the least that this model caches.',
  no_marker: 'This model caches up to a marker, and a request had none.',
  marker_on_varying_part: 'The marker stands after something that changes between requests.',
  beyond_lookback: 'The stored prefix lies too far before the marker to be found.',
  expired: 'The prefix had gone unused for longer than its lifetime.',
  evicted: 'The cache was full, and had dropped the prefix.',
  template_changed:
    "The model's chat template rendered earlier turns anew, as when it drops their reasoning or holds the date.",
  upstream_miss: 'The prefix had been sent before, but the engine no longer held it.',
}

/** `history_edited` gives `History edited`. */
export function reasonLabel(reason: MissReason): string {
  return reason === 'none' ? 'No miss' : reason.charAt(0).toUpperCase() + reason.slice(1).replaceAll('_', ' ')
}

/** Why a call read less from the cache than an earlier call might have let it: the one list of causes. */
export const MISS_REASONS = [
  /** Nothing was missed. */
  'none',
  /** No earlier request looks like this one. */
  'first_seen',
  'model_changed',
  'setting_changed',
  'tools_reordered',
  'tools_changed',
  'system_changed',
  'history_edited',
  'history_trimmed',
  'below_minimum',
  'no_marker',
  'marker_on_varying_part',
  'beyond_lookback',
  'expired',
  /** The prefix was stored and had not expired, but the index has dropped it. */
  'evicted',
  /** The request only grew, but the chat template renders its earlier part anew. */
  'template_changed',
  /** The index matched, and the engine or the provider reused less. */
  'upstream_miss',
  'timestamp',
  'identifier',
  'key_order',
  /** The same lines, blocks or turns came in another order. */
  'content_reordered',
  /** In the messages, text that is the same every time stands behind text that varies. */
  'varying_prefix',
  /** The model's policy is `none`. */
  'cache_off',
  /** The last marker stands before text that is sent again, such as the history. */
  'marker_too_early',
  /** It was sent before the reply of the call that stored its prefix had begun. */
  'concurrent',
] as const
export type MissReason = (typeof MISS_REASONS)[number]

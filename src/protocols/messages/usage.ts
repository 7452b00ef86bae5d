import type { TokenCounts } from '../../prompt/counts.ts'

export interface MessagesUsage {
  /** Only what was neither read from the cache nor written to it. */
  input_tokens: number
  cache_read_input_tokens: number
  cache_creation_input_tokens: number
  cache_creation: { ephemeral_5m_input_tokens: number; ephemeral_1h_input_tokens: number }
  output_tokens: number
  output_tokens_details: { thinking_tokens: number }
  server_tool_use: null
  service_tier: null
  inference_geo: null
  speed: null
}

export function messagesUsage(tokens: TokenCounts): MessagesUsage {
  // The format knows two lifetimes. Any other goes under the shorter, so that the split adds up.
  const oneHour = tokens.cacheWriteByTtl['1h'] ?? 0
  return {
    input_tokens: tokens.input - tokens.cacheRead - tokens.cacheWrite,
    cache_read_input_tokens: tokens.cacheRead,
    cache_creation_input_tokens: tokens.cacheWrite,
    cache_creation: { ephemeral_5m_input_tokens: tokens.cacheWrite - oneHour, ephemeral_1h_input_tokens: oneHour },
    output_tokens: tokens.output,
    output_tokens_details: { thinking_tokens: tokens.reasoning },
    server_tool_use: null,
    service_tier: null,
    inference_geo: null,
    speed: null,
  }
}

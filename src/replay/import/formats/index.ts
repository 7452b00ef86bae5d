import { batchResults } from './batch-results.ts'
import { bedrock } from './bedrock.ts'
import { claudeCode } from './claude-code.ts'
import { codex } from './codex.ts'
import type { Format } from './format.ts'
import { har } from './har.ts'
import { langfuse } from './langfuse.ts'
import { litellm } from './litellm.ts'
import { otel } from './otel.ts'

export const OWN_FORMAT = 'cachemeter'
export const FORMAT_NAMES = [
  OWN_FORMAT,
  'claude-code',
  'codex',
  'litellm',
  'langfuse',
  'otel',
  'har',
  'bedrock',
  'batch-results',
] as const
export type FormatName = (typeof FORMAT_NAMES)[number]

/** They are tried before our own format, which any object with `messages` passes for. */
export const IMPORTED: Readonly<Record<Exclude<FormatName, typeof OWN_FORMAT>, Format>> = {
  'claude-code': claudeCode,
  codex,
  litellm,
  langfuse,
  otel,
  har,
  bedrock,
  'batch-results': batchResults,
}

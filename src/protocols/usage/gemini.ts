// Gemini and Vertex leave out every count that is 0, and count thinking and the prompts of their own tools apart.

import type { JsonObject } from '../../json/values.ts'
import { type MediaCounts, MODALITIES, type Modality, type ReportedCounts } from '../../prompt/counts.ts'
import { count, nameIn, objectsIn, sum } from './fields.ts'

export const GEMINI_KEYS: readonly string[] = [
  'promptTokenCount',
  'candidatesTokenCount',
  'totalTokenCount',
  'prompt_token_count',
]
export const INTERACTIONS_KEYS: readonly string[] = ['total_input_tokens', 'total_output_tokens']

const TIERS = new Map([
  ['ON_DEMAND_FLEX', 'flex'],
  ['ON_DEMAND_PRIORITY', 'priority'],
  ['PROVISIONED_THROUGHPUT', 'provisioned'],
])

const camelCase = (key: string): string => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())

/** `usageMetadata` of generateContent, as the API spells it or as the Python SDK does. */
export function readGemini(sent: JsonObject): ReportedCounts {
  const usage = Object.fromEntries(Object.entries(sent).map(([key, value]) => [camelCase(key), value]))
  const reasoning = count(usage, 'thoughtsTokenCount')
  const media = mediaIn(
    [...objectsIn(usage.promptTokensDetails), ...objectsIn(usage.toolUsePromptTokensDetails)],
    objectsIn(usage.cacheTokensDetails),
    objectsIn(usage.candidatesTokensDetails),
  )
  return {
    input: sum(count(usage, 'promptTokenCount'), count(usage, 'toolUsePromptTokenCount')),
    cacheRead: count(usage, 'cachedContentTokenCount') ?? 0,
    cacheWrite: 0,
    cacheWriteByTtl: null,
    // Llama on Bedrock shares `prompt_token_count`, and has a name of its own for the output.
    output: sum(count(usage, 'candidatesTokenCount'), count(usage, 'generationTokenCount'), reasoning) ?? 0,
    reasoning,
    served: { media, tier: TIERS.get(String(usage.trafficType)) ?? nameIn(usage.serviceTier)?.toLowerCase() },
  }
}

/** `usage` of the Interactions API. */
export function readInteractions(usage: JsonObject): ReportedCounts {
  const reasoning = count(usage, 'total_thought_tokens') ?? count(usage, 'total_reasoning_tokens')
  const byModality = (name: string): JsonObject[] => objectsIn(usage[`${name}_tokens_by_modality`])
  return {
    input: sum(count(usage, 'total_input_tokens'), count(usage, 'total_tool_use_tokens')),
    cacheRead: count(usage, 'total_cached_tokens') ?? 0,
    cacheWrite: 0,
    cacheWriteByTtl: null,
    output: sum(count(usage, 'total_output_tokens'), reasoning) ?? 0,
    reasoning,
    served: { media: mediaIn(byModality('input'), byModality('cached'), byModality('output')) },
  }
}

function mediaIn(input: JsonObject[], cached: JsonObject[], output: JsonObject[]): MediaCounts | undefined {
  let media: MediaCounts | undefined
  for (const kind of MODALITIES) {
    const counts = { input: tokensOf(input, kind), cacheRead: tokensOf(cached, kind), output: tokensOf(output, kind) }
    if (counts.input + counts.output > 0) media = { ...media, [kind]: counts }
  }
  return media
}

/** A document is priced as images of its pages. */
function tokensOf(details: JsonObject[], kind: Modality): number {
  return details
    .filter(({ modality }) => String(modality).toLowerCase().replace('document', 'image') === kind)
    .reduce(
      (total, one) => total + (count(one, 'tokenCount') ?? count(one, 'token_count') ?? count(one, 'tokens') ?? 0),
      0,
    )
}

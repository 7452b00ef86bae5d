// Where a reply, or one event of a stream, holds its usage and names what served it.

import { isObject, type JsonObject } from '../../json/values.ts'
import type { Served } from '../../prompt/counts.ts'
import { nameIn } from './fields.ts'

export const USAGE_HOLDERS: readonly string[] = ['usage', 'usageMetadata', 'usage_metadata']

/** The keys that `servedIn` reads. */
export const SERVED_KEYS: readonly string[] = [
  'model',
  'modelVersion',
  'model_version',
  'service_tier',
  'serviceTier',
  'host',
]

export function usageIn(reply: JsonObject): unknown {
  const { x_groq: groq, choices } = reply
  return (
    reply.usage ??
    reply.usageMetadata ??
    reply.usage_metadata ??
    (isObject(groq) ? groq.usage : Array.isArray(choices) ? choices[0]?.usage : undefined)
  )
}

/** `host` is a key of our own logs. */
export function servedIn(reply: JsonObject): Pick<Served, 'model' | 'tier' | 'host'> {
  const { serviceTier: bedrock } = reply
  return {
    model: nameIn(reply.model ?? reply.modelVersion ?? reply.model_version),
    tier: nameIn(reply.service_tier ?? (isObject(bedrock) ? bedrock.type : undefined)),
    host: nameIn(reply.host),
  }
}

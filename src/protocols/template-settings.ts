// What a request says, in any spelling, about how the engine is to render it.
import type { RequestBody } from '../json/body.ts'
import { isObject, type JsonObject } from '../json/values.ts'
import type { Endpoint } from '../prompt/conversation.ts'

/** Engines spread `chat_template_kwargs` over their own arguments, where these would replace the prompt or template. */
const RESERVED_KWARGS = new Set(['chat_template', 'messages', 'conversation', 'tools', 'documents', 'tokenize'])

/** Qwen and GLM call their switch by the first name, DeepSeek and Kimi by the second. */
export const THINKING_SWITCHES: readonly string[] = ['enable_thinking', 'thinking']

/** The engine's `chat_template_kwargs`, each as JSON: the caller's, over the switch that `thinking` stands for. */
export function templateKwargs(endpoint: Endpoint, body: RequestBody): Record<string, string> | undefined {
  const thinks = asksToThink(endpoint, body.value)
  const sent = body.value.chat_template_kwargs
  if (thinks === undefined && sent == null) return undefined
  const kwargs: Record<string, string> = Object.create(null)
  if (thinks !== undefined) for (const name of THINKING_SWITCHES) kwargs[name] = String(thinks)
  for (const [name, value] of Object.entries((sent ?? {}) as JsonObject)) {
    if (value !== undefined && !RESERVED_KWARGS.has(name))
      kwargs[name] = body.json(value, ['chat_template_kwargs', name])
  }
  return Object.keys(kwargs).length > 0 ? kwargs : undefined
}

/** A Chat request's own fields reach the engine too, and SGLang reads these further spellings in them. */
function asksToThink(endpoint: Endpoint, { thinking, reasoning }: JsonObject): boolean | undefined {
  const type = isObject(thinking) ? thinking.type : undefined
  if (type === 'enabled' || type === 'disabled') return type === 'enabled'
  if (endpoint !== 'chat') return undefined
  if (typeof type === 'string') return true
  return isObject(reasoning) && typeof reasoning.enabled === 'boolean' ? reasoning.enabled : undefined
}

import type { Conversation, Endpoint } from '../../prompt/conversation.ts'
import { type EngineFields, isWarmUp } from '../../protocols/engine-fields.ts'

/** Engines' own names for `max_tokens`, which a Chat request may pass on. llama.cpp takes its own first. */
const ENGINE_SPELLINGS = ['n_predict', 'num_predict', 'max_new_tokens']
const SPELLINGS: Record<Endpoint, readonly string[]> = {
  chat: ['max_completion_tokens', 'max_tokens', ...ENGINE_SPELLINGS],
  responses: ['max_output_tokens'],
  messages: ['max_tokens'],
}

/** The most output tokens that a request asks for, for each choice. Undefined where it sets no bound. */
export function outputTokensAsked(conversation: Conversation): number | undefined {
  if (isWarmUp(conversation)) return 0
  const sent = SPELLINGS[conversation.endpoint].map((key) => conversation.body.value[key]).filter((n) => n != null)
  // To llama.cpp and Ollama, -1 is no bound.
  const bounded = sent.length > 0 && sent.every((count) => Number.isSafeInteger(count) && (count as number) > 0)
  return bounded ? Math.max(...(sent as number[])) : undefined
}

/** Holds the output to `limit`, and leaves out the fields that would override or multiply it. */
export function capOutput(fields: EngineFields, limit: number): void {
  const asked = [fields.max_tokens, ...ENGINE_SPELLINGS.map((key) => fields[key])].map(Number)
  fields.max_tokens = String(Math.min(limit, ...asked.filter((count) => Number.isSafeInteger(count) && count > 0)))
  for (const key of [...ENGINE_SPELLINGS, 'min_tokens', 'best_of', 'use_beam_search']) fields[key] = undefined
}

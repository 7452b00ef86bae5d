import { EXTENDED_RETENTION, withExtendedRetention } from '../../cache/retention.ts'
import type { Model } from '../../meter/models.ts'
import type { Fix } from './fix.ts'

/** The models for which OpenAI lists it. Their smaller variants are not among them. */
const TAKES_RETENTION =
  /gpt-(?:4\.1|5(?:\.[124])?(?:-codex)?|5\.1-(?:codex-max|codex-mini|chat-latest))(?:-[\d-]{10})?$/

export function extendRetention({ name, policy }: Model): Fix | undefined {
  if (!withExtendedRetention(policy) || !TAKES_RETENTION.test(name)) return undefined
  return {
    apply: ({ request }) => void Object.assign(request, { prompt_cache_retention: EXTENDED_RETENTION }),
    describe: () =>
      `Set prompt_cache_retention to "${EXTENDED_RETENTION}" in every request. The provider may drop a prefix sooner, so the real saving may be lower.`,
    changesPrompt: false,
  }
}

// OpenAI's `prompt_cache_retention`, by which a request asks that its blocks be kept for longer.
import type { Conversation } from '../prompt/conversation.ts'
import type { BlockPolicy, Policy } from './policy.ts'

export const EXTENDED_RETENTION = '24h'
const EXTENDED_SECONDS = 86_400

const extended = new WeakMap<Policy, BlockPolicy>()

/** Undefined where a request cannot ask for more than the policy gives. */
export function withExtendedRetention(policy: Policy): BlockPolicy | undefined {
  if (policy.preset !== 'openai' || policy.stores !== 'blocks' || policy.ttlSeconds >= EXTENDED_SECONDS)
    return undefined
  if (!extended.has(policy)) extended.set(policy, { ...policy, ttlSeconds: EXTENDED_SECONDS })
  return extended.get(policy)
}

/** The policy under which a request's prefix is stored. */
export function policyAskedFor(policy: Policy, { body }: Conversation): Policy {
  return (body.value.prompt_cache_retention === EXTENDED_RETENTION && withExtendedRetention(policy)) || policy
}

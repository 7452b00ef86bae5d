import type { Policy } from '../cache/policy.ts'
import { CAUSES, MARK_BEFORE_IT } from './causes.ts'
import type { Difference } from './compare/difference.ts'

const AT_PROVIDER = 'The requests are not at fault: a provider does not promise a hit.'

/** What to do about a cause, under the model's rules. */
export function adviceFor({ cause, detail }: Pick<Difference, 'cause' | 'detail'>, policy: Policy): string {
  if (cause === 'upstream_miss' && policy.servedBy === 'provider') {
    return policy.preset === 'openai'
      ? `${AT_PROVIDER} Sending one prompt_cache_key for each prefix makes a hit more likely.`
      : AT_PROVIDER
  }
  if (detail === 'images') {
    return 'Adding the first image, or removing the last, starts a new prefix for the messages. Send images early.'
  }
  if (detail === 'reasoning') {
    return 'Send earlier reasoning back unchanged. If you already do, the model itself drops it at each new user turn.'
  }
  const { fix, moves } = CAUSES[cause]
  return moves && policy.stores === 'markers' ? `${fix} ${MARK_BEFORE_IT}` : fix
}

export function formatSeconds(seconds: number): string {
  const [size, unit] = seconds >= 3600 ? [3600, 'h'] : seconds >= 60 ? [60, 'm'] : [1, 's']
  return `${+(seconds / size).toPrecision(3)}${unit}`
}

import type { Diagnosis } from '../../misses/diagnose.ts'
import type { Difference } from '../../misses/difference.ts'
import { findReordering } from '../../misses/reordering.ts'
import type { SeenPair } from '../../misses/seen.ts'
import { bridgeLookback, lengthenLifetime, markSharedPrefix, moveMarkers } from './markers.ts'
import { moveLine, moveVarying, scopeOf, turnsShared } from './moves.ts'
import { orderItems, orderText, sortKeys } from './orders.ts'
import type { Remedy } from './remedy.ts'
import { extendRetention } from './retention.ts'
import { sameSetting, sameTools, sortTools } from './tools.ts'

/** These are turned on by a block or a tool, and have no field to set. */
const IMPLIED_SETTINGS = ['images', 'citations', 'webSearch']

/** Undefined where no change to a request would do: another model, a history that was never sent, or a full cache. */
export function remedyFor(diagnosis: Diagnosis, pair: SeenPair): Remedy | undefined {
  const [difference] = diagnosis.differences
  return difference ? forDifference(difference, diagnosis, pair) : forMarkers(diagnosis, pair)
}

function forDifference(difference: Difference, { miss }: Diagnosis, pair: SeenPair): Remedy | undefined {
  const { before, after, continues } = pair
  const { cause, section, change, path, beforePart } = difference
  const scope = scopeOf(difference, pair)
  const { policy } = after.model
  const inNewestTurn = continues && before.prompt.parts.slice(beforePart).every(({ role }) => role !== 'assistant')
  switch (cause) {
    case 'timestamp':
    case 'identifier':
      if (scope === 'opening' && continues) return moveLine(difference, pair)
      return scope && moveVarying(scope, pair)
    case 'system_changed':
      return scope && moveVarying(scope, pair)
    case 'varying_prefix':
      return moveVarying('opening', pair, turnsShared(pair))
    case 'content_reordered': {
      const delimiter = change && findReordering(...difference.texts, change.at[1])?.delimiter
      if (delimiter) return scope && orderText(scope, before.conversation, delimiter, miss.path ?? '')
      return orderItems(path, before.conversation, after.conversation)
    }
    case 'key_order':
      return section && sortKeys(section)
    case 'tools_reordered':
      return sortTools()
    case 'tools_changed':
      return change ? moveVarying('tools', pair) : sameTools(before.conversation)
    case 'setting_changed':
      return IMPLIED_SETTINGS.includes(difference.detail ?? '') ? undefined : sameSetting(difference, pair)
    case 'history_edited':
      if (scope === 'opening' && change) return moveLine(difference, pair)
      return inNewestTurn && policy.stores === 'markers' ? moveMarkers(policy) : undefined
    default:
      return undefined
  }
}

function forMarkers({ miss }: Diagnosis, { after }: SeenPair): Remedy | undefined {
  const { policy } = after.model
  if (policy.stores !== 'markers') return miss.cause === 'expired' ? extendRetention(after.model) : undefined
  switch (miss.cause) {
    case 'below_minimum':
      return after.breakpoints.length > 0 && after.plan.promptTokens >= after.shortest
        ? markSharedPrefix(policy)
        : undefined
    case 'no_marker':
      return markSharedPrefix(policy)
    case 'marker_on_varying_part':
      return moveMarkers(policy)
    case 'beyond_lookback':
      return bridgeLookback(policy)
    case 'expired':
      return lengthenLifetime(policy)
    default:
      return undefined
  }
}

import { CAUSES } from '../../misses/causes.ts'
import type { Diagnosis } from '../../misses/classify/diagnose.ts'
import type { Difference } from '../../misses/compare/difference.ts'
import { findReordering } from '../../misses/compare/reordering.ts'
import type { MeteredRequest, RequestPair } from '../findings/metered-request.ts'
import type { Fix } from './fix.ts'
import { bridgeLookback, lengthenLifetime, markRepeatedText, markSharedPrefix, moveMarkers } from './markers.ts'
import { moveLine, moveVarying, scopeOf, turnsShared } from './moves.ts'
import { movedBlock, orderItems, orderText, sortKeys } from './orders.ts'
import { extendRetention } from './retention.ts'
import { fixTools, sameSetting, sortTools } from './tools.ts'

/** These are turned on by a block or a tool, and have no field to set. */
const IMPLIED_SETTINGS = ['images', 'citations', 'webSearch']

const WAIT_FOR_WRITER: Fix = {
  apply() {},
  describe: () => CAUSES.concurrent.fix,
  changesPrompt: false,
  waits: true,
}

/**
 * Undefined where no change to a request would do: another model, a history that was never sent, or a full cache. `pair`
 * is undefined where the earlier request's text is no longer kept.
 */
export function fixFor(diagnosis: Diagnosis, request: MeteredRequest, pair: RequestPair | undefined): Fix | undefined {
  const [difference] = diagnosis.differences
  if (diagnosis.cause === 'concurrent') return WAIT_FOR_WRITER
  return difference ? pair && forDifference(difference, diagnosis, pair) : forMarkers(diagnosis, request)
}

function forDifference(difference: Difference, diagnosis: Diagnosis, pair: RequestPair): Fix | undefined {
  const { before, after, continues } = pair
  const { cause, section, change, path, beforePart } = difference
  const scope = scopeOf(difference, pair)
  const { policy } = after.model
  const inNewestTurn = continues && before.prompt.parts.slice(beforePart).every(({ role }) => role !== 'assistant')
  if (section === 'tools' && cause !== 'key_order' && cause !== 'tools_reordered') return fixTools(pair)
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
      // An engine's message is one text, though it may be its blocks that were moved.
      const blocks = movedBlock(before.part(beforePart), after.prompt.parts[difference.part])
      if (blocks) return orderItems(blocks.path, before.conversation, after.conversation)
      const delimiter = change && findReordering(...difference.texts, change.at[1])?.delimiter
      if (delimiter) return scope && orderText(scope, before.conversation, delimiter, diagnosis.path ?? '')
      return orderItems(path, before.conversation, after.conversation)
    }
    case 'key_order':
      return section && sortKeys(section)
    case 'tools_reordered':
      return sortTools()
    case 'setting_changed':
      return IMPLIED_SETTINGS.includes(difference.detail ?? '') ? undefined : sameSetting(difference, pair)
    case 'history_edited':
      if (scope === 'opening' && change) return moveLine(difference, pair)
      return inNewestTurn && policy.stores === 'markers' ? moveMarkers(policy) : undefined
    default:
      return undefined
  }
}

function forMarkers({ cause }: Diagnosis, after: MeteredRequest): Fix | undefined {
  const { policy } = after.model
  if (policy.stores !== 'markers') return cause === 'expired' ? extendRetention(after.model) : undefined
  switch (cause) {
    case 'below_minimum':
      return after.breakpoints.length > 0 && after.plan.promptTokens >= after.shortest
        ? markSharedPrefix(policy)
        : undefined
    case 'no_marker':
      return markSharedPrefix(policy)
    case 'marker_on_varying_part':
      return moveMarkers(policy)
    case 'marker_too_early':
      return markRepeatedText(policy)
    case 'beyond_lookback':
      return bridgeLookback(policy)
    case 'expired':
      return lengthenLifetime(policy)
    default:
      return undefined
  }
}

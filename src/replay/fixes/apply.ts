import { findBreakpoints } from '../../cache/markers.ts'
import type { MarkerPolicy } from '../../cache/policy.ts'
import { CachemeterError } from '../../errors.ts'
import type { Model } from '../../meter/models.ts'
import type { Conversation, Part } from '../../prompt/conversation.ts'
import { toPrompt } from '../../prompt/prompt.ts'
import { readRequest } from '../../protocols/read.ts'
import type { ClusterShape, Fix } from './fix.ts'
import { RequestEdit } from './request-edit.ts'

/** Makes fixes on one request. Both the replay that measures them and the repaired log come from here. */
export function fixerOf(
  sent: Conversation,
  model: Model,
  shape: ClusterShape,
): (fixes: readonly Fix[]) => Conversation {
  const { policy, laterSystem } = model
  const markersOf = (request: Conversation): RequestEdit['sentMarkers'] =>
    policy.stores === 'markers' && hasMarkers(request, policy)
      ? findBreakpoints(request, toPrompt(request, policy, laterSystem).parts, policy)
      : []
  let sentMarkers: RequestEdit['sentMarkers'] | undefined
  return (fixes) => {
    if (fixes.every(({ waits }) => waits)) return sent
    try {
      sentMarkers ??= markersOf(sent)
      const edit = new RequestEdit(sent, model, sentMarkers)
      for (const fix of fixes) edit.apply(fix, shape)
      const fixed = readRequest(sent.endpoint, edit.finish(shape))
      markersOf(fixed)
      return fixed
    } catch (error) {
      // A request that the provider would refuse once it was fixed is left as it is.
      if (error instanceof CachemeterError) return sent
      throw error
    }
  }
}

function hasMarkers({ marker, tools, system, messages }: Conversation, { markerRules }: MarkerPolicy): boolean {
  const isMarked = (part: Part): boolean => part.marker !== undefined
  return (
    markerRules === 'openai' ||
    marker !== undefined ||
    tools.some(isMarked) ||
    system.some(isMarked) ||
    messages.some(isMarked)
  )
}

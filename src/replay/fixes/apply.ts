import { findBreakpoints } from '../../cache/markers.ts'
import { CachemeterError } from '../../errors.ts'
import type { Model } from '../../meter/models.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { toPrompt } from '../../prompt/prompt.ts'
import { readRequest } from '../../protocols/read.ts'
import type { ClusterShape, Fix } from './fix.ts'
import { RequestEdit } from './request-edit.ts'

/** A request with these fixes made. Both the replay that measures them and the repaired log come from here. */
export function applyFixes(sent: Conversation, model: Model, fixes: readonly Fix[], shape: ClusterShape): Conversation {
  if (fixes.every(({ waits }) => waits)) return sent
  const { policy, laterSystem } = model
  const markersOf = (request: Conversation): RequestEdit['sentMarkers'] =>
    policy.stores === 'markers' ? findBreakpoints(request, toPrompt(request, policy, laterSystem).parts, policy) : []
  try {
    const edit = new RequestEdit(sent, model, markersOf(sent))
    for (const fix of fixes) fix.apply(edit, shape)
    const fixed = readRequest(sent.endpoint, edit.finish(shape))
    markersOf(fixed)
    return fixed
  } catch (error) {
    // A request that the provider would refuse once it was fixed is left as it is.
    if (error instanceof CachemeterError) return sent
    throw error
  }
}

import { findBreakpoints } from '../../cache/markers.ts'
import { CachemeterError } from '../../errors.ts'
import type { Model } from '../../meter/models.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { toPrompt } from '../../prompt/prompt.ts'
import { readRequest } from '../../protocols/read.ts'
import { Draft } from './draft.ts'
import type { Remedy, Shape } from './remedy.ts'

/** A request with these fixes made. Both the replay that measures them and the repaired log come from here. */
export function applyFixes(sent: Conversation, model: Model, remedies: readonly Remedy[], shape: Shape): Conversation {
  if (remedies.length === 0) return sent
  const { policy, laterSystem } = model
  const markersOf = (request: Conversation): Draft['sentMarkers'] =>
    policy.stores === 'markers' ? findBreakpoints(request, toPrompt(request, policy, laterSystem).parts, policy) : []
  try {
    const draft = new Draft(sent, model, markersOf(sent))
    for (const remedy of remedies) remedy.apply(draft, shape)
    const fixed = readRequest(sent.endpoint, draft.finish(shape))
    markersOf(fixed)
    return fixed
  } catch (error) {
    // A request that the provider would refuse once it was fixed is left as it is.
    if (error instanceof CachemeterError) return sent
    throw error
  }
}

import { systemClock } from '../clock.ts'
import { RelayedCall, type RelayOutcome, type ReplyOptions } from './call.ts'
import { WebDownstream } from './downstream.ts'
import type { ForwardedCall } from './metered.ts'
import { type EngineReply, toUpstreamReply } from './source.ts'

export type { ResponseObject } from '../protocols/responses/response.ts'
export type { RelayOutcome } from './call.ts'
export type { EngineReply } from './source.ts'

export interface RelayOptions extends ReplyOptions {
  /** Aborted when the client leaves. Give the same signal to the engine's request. */
  signal?: AbortSignal | { readonly aborted: boolean } | undefined
  /** Called once, when the call is over. */
  onEnd?: ((outcome: RelayOutcome) => void) | undefined
}

/**
 * Turns the engine's reply into the caller's, committing and settling the call on the way. A failure becomes an error
 * in the caller's shape.
 *
 * @example
 * ```ts
 * const call = await meter.begin({ endpoint: 'messages', body: await request.bytes(), tenant })
 * return call.relay(fetch(url, { method: 'POST', headers, body: call.engineBody() }))
 * ```
 */
export function relay(
  metered: ForwardedCall,
  reply: Promise<EngineReply>,
  options: RelayOptions,
  sent: boolean,
): Promise<Response> {
  const { signal, onEnd } = options
  const client = new WebDownstream({ signal: signal && 'addEventListener' in signal ? signal : undefined })
  const owner = { ended: (outcome: RelayOutcome) => onEnd?.(outcome) }
  const call = new RelayedCall(metered.context.conversation.endpoint, client, owner, systemClock)
  // A signal without events is looked at whenever the engine is heard from.
  const checkClient = (): void => void (signal?.aborted && call.leave())
  call.admit(metered, options)
  call.forward(() => reply.finally(checkClient).then((given) => toUpstreamReply(given, checkClient)))
  if (sent) call.sent()
  client.watch(call)
  return client.response
}

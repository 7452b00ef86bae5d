import type { ForwardedCall } from './call.ts'
import { Exchange, type RawRelayOptions, type RawReply, type RelayOptions } from './exchange.ts'
import type { EngineReply } from './source.ts'

export type { ResponseObject } from '../protocols/responses/response.ts'
export type { RawReply, RelayOptions, RelayOutcome } from './exchange.ts'
export type { ReplyStream } from './outbox.ts'
export type { EngineReply, RawEngineReply } from './source.ts'

type Pending = EngineReply | PromiseLike<EngineReply>

/** `relay` without the cost of a `Response` and its web stream. */
export function relayRaw(call: ForwardedCall, reply: Pending, options: RawRelayOptions = {}): Promise<RawReply> {
  return new Exchange(call, options).relay(reply)
}

export function toResponse({ status, headers, body }: RawReply): Response {
  if (typeof body === 'string') return new Response(body, { status, headers })
  let cancelled = false
  const stream = new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const text = await body.read()
        if (cancelled) return
        if (text === undefined) controller.close()
        else controller.enqueue(Buffer.from(text))
      },
      cancel() {
        cancelled = true
        body.cancel()
      },
    },
    { highWaterMark: 0 },
  )
  return new Response(stream, { status, headers })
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
export async function relay(call: ForwardedCall, reply: Pending, options?: RelayOptions): Promise<Response> {
  return toResponse(await relayRaw(call, reply, options))
}

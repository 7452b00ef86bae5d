import type { Literal } from '../../prompt/messages.ts'
import { literalsOf } from '../../protocols/chat/engine-literals.ts'
import { engineRequestJson } from '../request/body.ts'
import type { ForwardedCall } from './call.ts'
import { encodeJson } from './encode.ts'

export interface EngineOptions {
  /** The engine's name for the model. Left out: the caller's. */
  model?: string | undefined
  /** Set it to false for a host that refuses fields it does not know, such as `cache_salt`. */
  cacheSalt?: boolean | undefined
}

/** A Chat Completions request. */
export interface EngineRequest {
  model: string
  messages: Record<string, unknown>[]
  tools?: Record<string, unknown>[]
  stream?: true
  cache_salt?: string
  [field: string]: unknown
}

function engineJson(call: ForwardedCall, options: EngineOptions = {}, literal?: Literal): string {
  const { conversation, model, cacheKeys } = call.context
  const extended = options.cacheSalt !== false
  const json = engineRequestJson(conversation, {
    model: options.model ?? conversation.model,
    laterSystem: model.laterSystem,
    literal,
    cacheSalt: extended ? call.cacheSalt : undefined,
    // Only the first event of a Messages stream can carry the writes by lifetime, and they scale with this count.
    runningUsage: extended && conversation.endpoint === 'messages' && cacheKeys.markers.length > 0,
  })
  call.forwarded = true
  return json
}

/** The bytes to post to the engine's `/chat/completions`, with every digit and the caller's key order. */
export function engineBody(call: ForwardedCall, options?: EngineOptions): Uint8Array<ArrayBuffer> {
  return encodeJson(literalsOf(call.context.conversation.body), (literal) => engineJson(call, options, literal))
}

/** `engineBody`, parsed. Parsing rounds 64-bit numbers in schemas and moves their integer-like keys. */
export function engineRequest(call: ForwardedCall, options?: EngineOptions): EngineRequest {
  return JSON.parse(engineJson(call, options))
}

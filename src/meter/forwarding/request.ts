import { transcode } from 'node:buffer'
import { literalsOf } from '../../endpoints/chat/engine-literals.ts'
import type { Literal } from '../../endpoints/chat/engine-prompt.ts'
import { engineRequestJson } from '../../endpoints/chat/engine-request.ts'
import type { ForwardedCall } from './call.ts'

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

const LONG = 16_384
const BEYOND_LATIN1 = /[\u0100-\uffff]/

function engineJson(call: ForwardedCall, options: EngineOptions = {}, literal?: Literal): string {
  const { conversation, model, cuts } = call.begun
  const extended = options.cacheSalt !== false
  const json = engineRequestJson(conversation, {
    model: options.model ?? conversation.model,
    laterSystem: model.laterSystem,
    literal,
    cacheSalt: extended ? call.cacheSalt : undefined,
    // Only the first event of a Messages stream can carry the writes by lifetime, and they scale with this count.
    runningUsage: extended && conversation.endpoint === 'messages' && cuts.markers.length > 0,
  })
  call.forwarded = true
  return json
}

/** The bytes to post to the engine's `/chat/completions`, with every digit and the caller's key order. */
export function engineBody(call: ForwardedCall, options?: EngineOptions): Uint8Array<ArrayBuffer> {
  return toUtf8(engineJson(call, options, literalsOf(call.begun.conversation.body)))
}

/** Beyond Latin-1, `Buffer.from` took 160 µs for 120 KB, and `transcode`, which uses vector instructions, 30 µs. */
function toUtf8(text: string): Buffer<ArrayBuffer> {
  if (text.length < LONG || !BEYOND_LATIN1.test(text)) return Buffer.from(text)
  try {
    return transcode(Buffer.from(text, 'utf16le'), 'utf16le', 'utf8') as Buffer<ArrayBuffer>
  } catch {
    // A body given as a string can hold half a surrogate pair, which this writes as U+FFFD.
    return Buffer.from(text)
  }
}

/** `engineBody`, parsed. Parsing rounds 64-bit numbers in schemas and moves their integer-like keys. */
export function engineRequest(call: ForwardedCall, options?: EngineOptions): EngineRequest {
  return JSON.parse(engineJson(call, options))
}

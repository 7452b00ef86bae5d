import { CachemeterError, type ErrorCode, type ErrorDetails } from '../errors.ts'
import { formatPath, type Path } from '../json/path.ts'
import type { Endpoint } from '../prompt/conversation.ts'

/** A whole HTTP reply, before any server's own type is made of it. */
export interface PlainReply {
  readonly status: number
  readonly headers: Record<string, string>
  readonly body: string
}

interface WireDetails extends ErrorDetails {
  wireCode?: string | undefined
  retryAfter?: string | undefined
}

/** An error that clients act on by a provider's own code, such as `context_length_exceeded`. */
export class WireError extends CachemeterError {
  readonly wireCode: string | undefined
  readonly retryAfter: string | undefined

  constructor(code: ErrorCode, message: string, details: WireDetails) {
    super(code, message, details)
    this.wireCode = details.wireCode
    this.retryAfter = details.retryAfter
  }
}

export const CONTEXT_OVERFLOW = 'context_length_exceeded'

/** The error for a prompt that does not fit, in the words that coding agents look for before they compact. */
export function contextOverflow(tokens: number, contextTokens: number): CachemeterError {
  const message = `${tokens} tokens > ${contextTokens} maximum. This model's maximum context length is ${contextTokens} tokens`
  return new WireError('invalid_request', message, { wireCode: CONTEXT_OVERFLOW })
}

/** The error for an id whose history is not at hand. Clients answer it by sending the whole conversation. */
export function unknownHistory(path: Path, id: unknown): CachemeterError {
  const param = formatPath(path)
  const named = typeof id === 'string' ? ` '${id.slice(0, 200)}'` : ''
  const message = `${param}:${named} was not found. It is unknown, expired or not stored: send the history in full`
  const wireCode = path[0] === 'previous_response_id' ? 'previous_response_not_found' : 'item_not_found'
  return new WireError('invalid_request', message, { param, wireCode })
}

/** What a client may see of a failure. Details of our own faults are for the operator. */
export function publicError(error: unknown): CachemeterError {
  if (!(error instanceof CachemeterError) || error.code === 'internal') {
    return new CachemeterError('internal', 'internal error', { cause: error })
  }
  if (error.code !== 'receipt_not_delivered') return error
  return new CachemeterError(error.code, 'the usage of this call could not be recorded', { cause: error })
}

export function wireCodeOf(error: CachemeterError): string | undefined {
  return error instanceof WireError ? error.wireCode : undefined
}

const SHARED_TYPES: Record<number, string> = {
  401: 'authentication_error',
  403: 'permission_error',
  429: 'rate_limit_error',
}
const OPENAI_TYPES: Record<number, string> = { ...SHARED_TYPES, 402: 'insufficient_quota' }
const MESSAGES_TYPES: Record<number, string> = {
  ...SHARED_TYPES,
  402: 'billing_error',
  404: 'not_found_error',
  413: 'request_too_large',
  503: 'overloaded_error',
  504: 'timeout_error',
}

function openAiError(error: CachemeterError): object {
  const { message, status, param = null } = error
  const type = OPENAI_TYPES[status] ?? (status < 500 ? 'invalid_request_error' : 'server_error')
  const code = wireCodeOf(error) ?? (error.code === 'unauthorized' ? 'invalid_api_key' : error.code)
  return { error: { message, type, param, code } }
}

function messagesError(error: CachemeterError): object {
  const type = MESSAGES_TYPES[error.status] ?? (error.status < 500 ? 'invalid_request_error' : 'api_error')
  const code = wireCodeOf(error)
  // Claude Code compacts a conversation when it reads these words.
  const message = code === CONTEXT_OVERFLOW ? `prompt is too long: ${error.message}` : error.message
  return { type: 'error', error: { type, message, details: code && { error_code: code } }, request_id: null }
}

export function errorJson(endpoint: Endpoint, error: CachemeterError): string {
  return JSON.stringify(endpoint === 'messages' ? messagesError(error) : openAiError(error))
}

/**
 * Any failure as a reply in the endpoint's own shape. What is not a `CachemeterError` becomes a 500 without detail.
 *
 * @example
 * ```ts
 * const { status, headers, body } = errorReply('messages', error)
 * return new Response(body, { status, headers })
 * ```
 */
export function errorReply(endpoint: Endpoint, error: unknown): PlainReply {
  const shown = publicError(error)
  const headers: Record<string, string> = { 'content-type': 'application/json' }
  if (shown instanceof WireError && shown.retryAfter) headers['retry-after'] = shown.retryAfter
  return { status: shown.status, headers, body: errorJson(endpoint, shown) }
}

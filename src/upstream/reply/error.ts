import type { CachemeterError } from '../../errors.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import { CONTEXT_OVERFLOW, WireError } from '../../protocols/errors.ts'
import { parseJson } from '../../protocols/reply.ts'

const MAX_MESSAGE = 2000
const OVERFLOW = /context[ _](length|size|window)|maximum model length|prompt is too long/i
/** llama.cpp's 500 for an image or a sound that its model cannot take. No retry would help. */
const MISSING_MODALITY = /^\w+ input is not supported/
const RETRY_AFTER = /^[\w ,:.]{1,40}$/

/** Whether a body or chunk is an error: `{ error }`, or the bare object of older vLLM and SGLang. */
export function isEngineError(value: JsonObject): boolean {
  return Boolean(value.error) || value.object === 'error'
}

/** The error for a reply whose status is not a success. A body that is not JSON is a proxy's page, and is not shown. */
export function statusError(status: number, body: string, retryAfter: string | undefined): CachemeterError {
  return engineError(parseJson(body), status, retryAfter)
}

/** An engine's error, as the caller should see it. Within a 200 reply, its own `code` stands for the status. */
export function engineError(sent: unknown, httpStatus?: number, retryAfter?: string): CachemeterError {
  const error = isObject(sent) && sent.error ? sent.error : sent
  const fields = isObject(error) ? error : { message: error }
  const status = httpStatus ?? [fields.code, fields.status_code].find((code) => typeof code === 'number')
  const text = [fields.message, fields.detail].find((value) => typeof value === 'string' && value !== '')
  const unexplained = httpStatus ? `the engine answered with status ${httpStatus}` : 'the engine failed'
  const message = (text as string | undefined)?.slice(0, MAX_MESSAGE) ?? unexplained

  if (status === 400 || status === 413 || status === 422) {
    const wireCode = OVERFLOW.test(`${fields.code} ${message}`) ? CONTEXT_OVERFLOW : undefined
    return new WireError('invalid_request', message, { status: status === 413 ? 413 : 400, wireCode })
  }
  if (MISSING_MODALITY.test(message)) return new WireError('unsupported', message, {})
  if (status === 429 || status === 503) {
    return new WireError('unavailable', message, {
      status,
      wireCode: status === 429 ? 'rate_limit_exceeded' : undefined,
      retryAfter: retryAfter && RETRY_AFTER.test(retryAfter) ? retryAfter : undefined,
    })
  }
  // The engine refused the gateway's key, not the caller's, and its message may quote that key.
  if (status === 401 || status === 403) {
    return new WireError('upstream_error', `the engine refused the gateway's credentials (status ${status})`, {})
  }
  return new WireError(status === 408 || status === 504 ? 'upstream_timeout' : 'upstream_error', message, {})
}

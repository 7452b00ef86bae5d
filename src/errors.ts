const STATUS_BY_CODE = {
  invalid_json: 400,
  invalid_request: 400,
  invalid_usage: 400,
  /** The request is valid, but asks for something that the engine or the gateway cannot do. */
  unsupported: 400,
  template_refused: 400,
  tokenize_failed: 400,
  limit_exceeded: 400,
  unauthorized: 401,
  budget_exceeded: 402,
  forbidden: 403,
  not_found: 404,
  model_not_found: 404,
  upload_timeout: 408,
  call_closed: 409,
  body_too_large: 413,
  rate_limited: 429,
  invalid_config: 500,
  invalid_tokenizer: 500,
  invalid_template: 500,
  unsupported_platform: 500,
  receipt_not_delivered: 500,
  internal: 500,
  upstream_error: 502,
  meter_closed: 503,
  unavailable: 503,
  upstream_timeout: 504,
} as const

export type ErrorCode = keyof typeof STATUS_BY_CODE

export interface ErrorDetails {
  /** The HTTP status that fits, where the code's usual one does not. */
  status?: number | undefined
  /** The field at fault, such as `messages[2].content`. */
  param?: string | undefined
  cause?: unknown
}

/** Every failure that cachemeter reports. Branch on `code`; `status` is the HTTP status to answer with. */
export class CachemeterError extends Error {
  override readonly name: string = 'CachemeterError'
  readonly code: ErrorCode
  readonly status: number
  readonly param: string | undefined

  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}) {
    super(message, details.cause === undefined ? undefined : { cause: details.cause })
    this.code = code
    this.status = details.status ?? STATUS_BY_CODE[code]
    this.param = details.param
  }
}

export function isErrorCode(code: string): code is ErrorCode {
  return Object.hasOwn(STATUS_BY_CODE, code)
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

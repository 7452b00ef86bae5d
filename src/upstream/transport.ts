import { CachemeterError } from '../errors.ts'
import { publicError } from '../protocols/errors.ts'

/** The status that proxies log for a request whose client has gone. */
export const CLIENT_LEFT = 499

export function clientLeft(): CachemeterError {
  return new CachemeterError('call_closed', 'the client closed the request', { status: CLIENT_LEFT })
}

/** A failure to get the engine's reply. A network error's own message stays in `cause`, since it names the host. */
export function transportError(cause: unknown): CachemeterError {
  if (cause instanceof CachemeterError) return publicError(cause)
  const timedOut = [cause, (cause as Error | undefined)?.cause].some(
    (error) => error instanceof Error && error.name.endsWith('TimeoutError'),
  )
  return timedOut
    ? new CachemeterError('upstream_timeout', 'the engine did not answer in time', { cause })
    : new CachemeterError('upstream_error', 'the connection to the engine failed', { cause })
}

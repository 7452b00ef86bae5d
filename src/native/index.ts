import type * as Binding from '#binding'
import { CachemeterError, isErrorCode, messageOf } from '../errors.ts'
import { loadBinding } from './load.ts'

export const native: typeof Binding = loadBinding()

/** Turns what the binding throws, a message of the form `code: text`, into a `CachemeterError`. */
export function fromNative(error: unknown): CachemeterError {
  if (error instanceof CachemeterError) return error
  const message = messageOf(error)
  const colon = message.indexOf(': ')
  const code = message.slice(0, colon)
  return isErrorCode(code)
    ? new CachemeterError(code, message.slice(colon + 2))
    : new CachemeterError('internal', message, { cause: error })
}

export function callNative<T>(job: () => T): T {
  try {
    return job()
  } catch (error) {
    throw fromNative(error)
  }
}

/** For `promise.catch(throwNative)`. */
export function throwNative(error: unknown): never {
  throw fromNative(error)
}

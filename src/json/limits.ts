import { CachemeterError } from '../errors.ts'

export const MAX_BODY_BYTES: number = 32 * 1024 * 1024
/** A larger body is read a slice at a time. */
export const LARGE_BODY_BYTES: number = 1024 * 1024
export const MAX_DEPTH = 128
/** Parsing takes time and memory for each value, however short. */
export const MAX_VALUES = 500_000
export const MAX_PARTS = 100_000
/** The most bytes that one UTF-16 unit takes in UTF-8. */
export const WIDEST_UNIT = 3

export function bodyTooLarge(param = 'body', limit: number = MAX_BODY_BYTES): CachemeterError {
  return new CachemeterError('body_too_large', `${param} is larger than the limit of ${limit / 2 ** 20} MiB`, { param })
}

export function tooDeep(param: string): CachemeterError {
  return new CachemeterError('limit_exceeded', `${param} is nested deeper than the limit of ${MAX_DEPTH}`, { param })
}

export function tooManyParts(param: string): CachemeterError {
  return new CachemeterError('limit_exceeded', `${param} takes the prompt past the limit of 100,000 parts`, { param })
}

export function tooManyMedia(param: string, limit: number): CachemeterError {
  const problem = `${param} holds more than the limit of ${limit.toLocaleString('en-US')} images, sounds and files`
  return new CachemeterError('limit_exceeded', problem, { param })
}

export function tooManyValues(): CachemeterError {
  return new CachemeterError('limit_exceeded', 'body holds more than the limit of 500,000 JSON values', {
    param: 'body',
  })
}

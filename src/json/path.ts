import { CachemeterError } from '../errors.ts'

/** A place in a request as it was sent: `['messages', 0, 'content']`. */
export type Path = readonly (string | number)[]

/** `['messages', 0, 'content']` gives `messages[0].content`. */
export function formatPath(path: Path): string {
  let text = ''
  for (const step of path) text += typeof step === 'number' ? `[${step}]` : text ? `.${step}` : step
  return text
}

/** The error for a bad field: `invalid(['model'], 'must be a string')`. */
export function invalid(path: Path, problem: string): CachemeterError {
  const param = formatPath(path)
  return new CachemeterError('invalid_request', `${param} ${problem}`, { param })
}

/** The error for a valid field that cannot be served. */
export function unsupported(path: Path, what: string): CachemeterError {
  const param = formatPath(path)
  return new CachemeterError('unsupported', `${param}: ${what} is not supported`, { param })
}

// An outline is a JSON value's keys and leaves in order, with a symbol where each array or object opens and closes. It
// shares the value's strings and none of its objects, so a caller who changes the value later does not change it.
import type { JsonObject } from '../../json/values.ts'

const ARRAY = Symbol('[')
const OBJECT = Symbol('{')
const END = Symbol('end')
export const MISMATCH = -1

/** Appends the value's outline. False where it holds anything but plain data, such as a date, whose keys are not all. */
export function trace(value: unknown, outline: unknown[]): boolean {
  if (typeof value !== 'object' || value === null) {
    outline.push(value)
    return typeof value !== 'function' && typeof value !== 'symbol'
  }
  if (Array.isArray(value)) {
    outline.push(ARRAY)
    for (let index = 0; index < value.length; index++) if (!trace(value[index], outline)) return false
  } else {
    if (value.constructor !== Object) return false
    outline.push(OBJECT)
    for (const key in value) {
      outline.push(key)
      if (!trace((value as JsonObject)[key], outline)) return false
    }
  }
  outline.push(END)
  return true
}

/** The place in the outline after `value`, if that is what stands at `start`. It goes no deeper than the outline. */
export function follow(value: unknown, outline: readonly unknown[], start: number): number {
  if (typeof value !== 'object' || value === null) return outline[start] === value ? start + 1 : MISMATCH
  let at = start + 1
  if (Array.isArray(value)) {
    if (outline[start] !== ARRAY) return MISMATCH
    for (let index = 0; index < value.length && at !== MISMATCH; index++) at = follow(value[index], outline, at)
  } else {
    if (outline[start] !== OBJECT || value.constructor !== Object) return MISMATCH
    for (const key in value) {
      if (outline[at] !== key) return MISMATCH
      const member = (value as JsonObject)[key]
      // Most members are strings, and need no call.
      if (typeof member === 'string') at = outline[at + 1] === member ? at + 2 : MISMATCH
      else at = follow(member, outline, at + 1)
      if (at === MISMATCH) return MISMATCH
    }
  }
  return at !== MISMATCH && outline[at] === END ? at + 1 : MISMATCH
}

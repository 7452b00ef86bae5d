import { CachemeterError } from '../../errors.ts'
import { isObject, type JsonObject } from '../../json/values.ts'

/** Far above any real count, and low enough that sums of counts stay exact. */
const MAX_COUNT = 2 ** 48
const MAX_NAME = 512

export function invalidUsage(param: string, problem: string): CachemeterError {
  return new CachemeterError('invalid_usage', `${param} ${problem}`, { param })
}

/** `name` is where the value stands in the usage, for an error. Many loggers write counts as strings. */
export function countIn(value: unknown, name: string, prefix = ''): number | null {
  if (value == null) return null
  const number = typeof value === 'string' && /^\d+$/.test(value) ? Number(value) : value
  if (typeof number !== 'number' || !Number.isInteger(number) || number < 0 || number > MAX_COUNT) {
    throw invalidUsage(`usage.${prefix}${name}`, 'must be a whole number of tokens, zero or more')
  }
  return number
}

export function count(owner: JsonObject, key: string, prefix = ''): number | null {
  return countIn(owner[key], key, prefix)
}

export function groupIn(value: unknown, name: string): JsonObject | undefined {
  if (value == null) return undefined
  if (!isObject(value)) throw invalidUsage(`usage.${name}`, 'must be an object')
  return value
}

export function detail(usage: JsonObject, group: string, key: string): number | null {
  const details = groupIn(usage[group], group)
  return details ? count(details, key, `${group}.`) : null
}

/** For one count under several names: a host that fills in one of them often leaves another at 0. */
export function largest(...counts: (number | null)[]): number | null {
  let found: number | null = null
  for (const one of counts) if (one !== null && (found === null || one > found)) found = one
  return found
}

/** Null where every count is. */
export function sum(...counts: (number | null)[]): number | null {
  let total: number | null = null
  for (const one of counts) if (one !== null) total = (total ?? 0) + one
  return total
}

export function nameIn(value: unknown): string | undefined {
  return typeof value === 'string' && value !== '' ? value.slice(0, MAX_NAME).toWellFormed() : undefined
}

export function objectsIn(list: unknown): JsonObject[] {
  return Array.isArray(list) ? list.filter(isObject) : []
}

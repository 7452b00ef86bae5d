import { invalid, type Path } from '../json/path.ts'
import { isObject, type JsonObject } from '../json/values.ts'

// Each takes the owner's path and the key apart, so that no path is built for a field that is fine.

const NOTHING: readonly unknown[] = []

export function asObject(value: unknown, path: Path): JsonObject {
  if (!isObject(value)) throw invalid(path, 'must be an object')
  return value
}

export function objectAt(owner: JsonObject, key: string, path: Path): JsonObject {
  const value = owner[key]
  if (!isObject(value)) throw invalid([...path, key], 'must be an object')
  return value
}

export function optionalObjectAt(owner: JsonObject, key: string, path: Path): JsonObject | undefined {
  return owner[key] == null ? undefined : objectAt(owner, key, path)
}

export function stringAt(owner: JsonObject, key: string, path: Path): string {
  const value = owner[key]
  if (typeof value !== 'string') throw invalid([...path, key], 'must be a string')
  return value
}

/** Null or absent reads as empty. */
export function textAt(owner: JsonObject, key: string, path: Path): string {
  return owner[key] == null ? '' : stringAt(owner, key, path)
}

/** Null or absent reads as empty. */
export function listAt(owner: JsonObject, key: string, path: Path): readonly unknown[] {
  const value = owner[key]
  if (value == null) return NOTHING
  if (!Array.isArray(value)) throw invalid([...path, key], 'must be an array')
  return value
}

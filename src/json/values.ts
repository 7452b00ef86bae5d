import { callNative, native } from '../native/index.ts'

export type JsonObject = Record<string, unknown>

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

const ESCAPED_HALF_PAIR = /\\(?:\\|(ud[89a-f]..))/g

/** `JSON.stringify` with half a surrogate pair as U+FFFD: most engines refuse its escape. */
export function stringify(value: unknown): string {
  const json = JSON.stringify(value)
  return json.includes('\\ud') ? json.replace(ESCAPED_HALF_PAIR, (match, half) => (half ? '\ufffd' : match)) : json
}

/** One spelling for each JSON value: keys sorted, no spacing, every digit kept. Null for text that is not JSON. */
export function canonicalJson(text: string): string | null {
  return callNative(() => native.canonicalJson(text))
}

/** An object's JSON from members that are JSON already. Undefined members are left out. */
export function jsonObject(members: Record<string, string | undefined>): string {
  let json = ''
  for (const [key, value] of Object.entries(members)) {
    if (value !== undefined) json += `${json ? ',' : ''}${stringify(key)}:${value}`
  }
  return `{${json}}`
}

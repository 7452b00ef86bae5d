import { RequestBody } from '../../json/body.ts'
import type { Path } from '../../json/path.ts'
import { isObject, type JsonObject } from '../../json/values.ts'

/** Where a request holds text and markers. What lies under any other key, such as a schema, stays shared. */
const COPIED_KEYS = [
  'tools',
  'functions',
  'system',
  'messages',
  'input',
  'content',
  'output',
  'tool_calls',
  'function',
  'source',
]

/** A copy of a body that can be edited, and that keeps the digits and the key order of all that it leaves alone. */
export class EditableBody {
  readonly value: JsonObject
  readonly #original: RequestBody
  /** Only for a body that parsing has changed: where each object stood, and whether it is a copy. */
  readonly #origins: Map<unknown, { path: Path; copied: boolean }> | undefined

  constructor(original: RequestBody) {
    this.#original = original
    if (original.lossy) {
      this.#origins = new Map()
      this.#note(original.value, [])
    }
    this.value = this.#copy(original.value) as JsonObject
  }

  /** A deep copy with its keys in alphabetical order. */
  sorted(value: unknown): unknown {
    if (Array.isArray(value)) return this.#derived(value, value.map(this.sorted, this))
    if (!isObject(value)) return value
    const keys = Object.keys(value).sort()
    return this.#derived(value, Object.fromEntries(keys.map((key) => [key, this.sorted(value[key])])))
  }

  /** A copy of a shared value, such as a schema, without the member at a path. */
  without(value: unknown, [step, ...rest]: Path): unknown {
    const copy = this.#derived(value, Array.isArray(value) ? [...value] : { ...(value as JsonObject) }) as JsonObject
    if (rest.length > 0) copy[step as string] = this.without(copy[step as string], rest)
    else delete copy[step as string]
    return copy
  }

  toBody(): RequestBody {
    return this.#origins ? RequestBody.from(this.toJson()) : RequestBody.ofSize(this.value, 0)
  }

  toJson(): string {
    return this.#origins ? this.#json(this.value) : JSON.stringify(this.value)
  }

  #copy(value: unknown): unknown {
    if (Array.isArray(value)) return this.#derived(value, value.map(this.#copy, this))
    if (!isObject(value)) return value
    const copy = { ...value }
    for (const key in value) {
      const isArguments = key === 'input' && 'type' in value
      if (typeof value[key] === 'object' && COPIED_KEYS.includes(key) && !isArguments) copy[key] = this.#copy(copy[key])
    }
    return this.#derived(value, copy)
  }

  #derived<T>(from: unknown, copy: T): T {
    const path = this.#origins?.get(from)?.path
    if (path) this.#origins?.set(copy, { path, copied: true })
    return copy
  }

  #note(value: unknown, path: Path): void {
    if (typeof value !== 'object' || value === null) return
    this.#origins?.set(value, { path, copied: false })
    for (const [key, child] of Object.entries(value))
      this.#note(child, [...path, Array.isArray(value) ? Number(key) : key])
  }

  #json(value: unknown): string {
    if (typeof value !== 'object' || value === null) return JSON.stringify(value)
    const origin = this.#origins?.get(value)
    if (origin && !origin.copied) return this.#original.json(value, origin.path)
    const members = Object.entries(value).flatMap(([key, child]) => {
      if (child === undefined) return []
      const json =
        origin && typeof child === 'number' ? this.#original.json(child, [...origin.path, key]) : this.#json(child)
      return Array.isArray(value) ? json : `${JSON.stringify(key)}:${json}`
    })
    return Array.isArray(value) ? `[${members}]` : `{${members}}`
  }
}

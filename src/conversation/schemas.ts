import { LRUCache } from 'lru-cache'
import { type JsonObject, stringify } from './json.ts'

/** Gives the JSON of a tool's schema. */
export type SchemaWriter = (tool: string, schema: JsonObject) => string

interface Written {
  readonly tenant: string
  readonly json: string
  /** The schema's keys and leaves in order, with a symbol where each array or object opens and closes. */
  readonly outline: readonly unknown[]
}

const [ARRAY, OBJECT, END] = [Symbol('['), Symbol('{'), Symbol('end')]
const MISMATCH = -1

/** Agents send the same tools with every turn, and comparing a schema takes a tenth of the time of serialising it. */
export class Schemas {
  readonly #written: LRUCache<string, Written>

  constructor(maxBytes: number) {
    this.#written = new LRUCache({
      maxSize: Math.floor(maxBytes),
      sizeCalculation: ({ json, outline }, key) => 200 + 4 * (key.length + json.length) + 24 * outline.length,
    })
  }

  writerFor(tenant: string): SchemaWriter {
    return (tool, schema) => {
      const key = `${tool}\n${tenant}`
      const known = this.#written.get(key)
      if (known?.tenant === tenant && follow(schema, known.outline, 0) !== MISMATCH) return known.json
      const json = stringify(schema)
      this.#written.set(key, { tenant, json, outline: outlineOf(JSON.parse(json), []) })
      return json
    }
  }

  forget(tenant: string | undefined): void {
    for (const [key, known] of [...this.#written.entries()]) {
      if ((tenant ?? known.tenant) === known.tenant) this.#written.delete(key)
    }
  }
}

function outlineOf(value: unknown, outline: unknown[]): unknown[] {
  if (typeof value !== 'object' || value === null) outline.push(value)
  else {
    outline.push(Array.isArray(value) ? ARRAY : OBJECT)
    for (const [key, member] of Object.entries(value)) {
      if (!Array.isArray(value)) outline.push(key)
      outlineOf(member, outline)
    }
    outline.push(END)
  }
  return outline
}

/** The place in the outline after `value`, if that is what stands at `start`. */
function follow(value: unknown, outline: readonly unknown[], start: number): number {
  if (typeof value !== 'object' || value === null) {
    return outline[start] === value && value !== undefined ? start + 1 : MISMATCH
  }
  let at = start + 1
  if (Array.isArray(value)) {
    if (outline[start] !== ARRAY) return MISMATCH
    for (let index = 0; index < value.length && at !== MISMATCH; index++) at = follow(value[index], outline, at)
  } else {
    // Anything but a plain object, such as a date, may serialise as more than its keys.
    if (outline[start] !== OBJECT || Object.getPrototypeOf(value) !== Object.prototype) return MISMATCH
    for (const key in value) {
      if (outline[at] !== key) return MISMATCH
      at = follow((value as JsonObject)[key], outline, at + 1)
      if (at === MISMATCH) return MISMATCH
    }
  }
  return at !== MISMATCH && outline[at] === END ? at + 1 : MISMATCH
}

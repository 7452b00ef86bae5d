import { bodyTooLarge, MAX_BODY_BYTES, MAX_DEPTH, tooDeep } from './limits.ts'
import { invalid } from './path.ts'
import type { JsonObject } from './values.ts'

export interface Measures {
  /** A lower bound on the bytes of its JSON. */
  readonly size: number
  /** Whether it holds an integer-like key, which `JSON.parse` moves, or a number that it may have rounded. */
  readonly lossy: boolean
}

/**
 * One walk over a parsed value, which holds it to the limits. `depth` is how deep it stands in its body. A string counts
 * as its length, or with `inBytes` as its UTF-8, which takes a pass over it.
 */
export function checkLimits(value: unknown, depth = 0, inBytes = false): Measures {
  const walk = new LimitWalk(inBytes)
  walk.visit(value, depth)
  return walk
}

/** Adds up the values that it visits. */
export class LimitWalk implements Measures {
  size = 0
  lossy = false
  #field = 'body'
  readonly #inBytes: boolean

  constructor(inBytes = false) {
    this.#inBytes = inBytes
  }

  visit(value: unknown, depth: number): void {
    if (typeof value === 'string') this.size += (this.#inBytes ? Buffer.byteLength(value) : value.length) + 2
    else if (typeof value === 'object' && value !== null) this.#enter(value, depth + 1)
    else {
      this.size += 1
      if (typeof value === 'number') this.lossy ||= !Number.isSafeInteger(value) && mayBeRounded(value)
      else if (typeof value === 'bigint') throw invalid([this.#field], 'holds a BigInt: pass the body as JSON text')
    }
  }

  #enter(value: object, depth: number): void {
    if (depth > MAX_DEPTH) throw tooDeep(this.#field)
    this.size += 2
    if (Array.isArray(value)) {
      for (let index = 0; index < value.length && this.size <= MAX_BODY_BYTES; index++) this.visit(value[index], depth)
    } else {
      for (const key in value) {
        if (depth === 1) this.#field = key
        const first = key.charCodeAt(0)
        if (first <= 0x39 && first >= 0x30) this.lossy = true
        this.size += key.length + 3
        this.visit((value as JsonObject)[key], depth)
      }
    }
    if (this.size > MAX_BODY_BYTES) throw bodyTooLarge()
  }
}

/** A double holds any decimal of 15 digits; one that needs more may have lost some. */
function mayBeRounded(value: number): boolean {
  return Math.abs(value) > Number.MAX_SAFE_INTEGER || Number(value.toPrecision(15)) !== value
}

import type { JsonObject } from './json.ts'
import { bodyTooLarge, MAX_BODY_BYTES, MAX_DEPTH, tooDeep } from './limits.ts'
import { invalid } from './path.ts'

/** Knows how many of the first items of a body's list an earlier survey has passed and found not lossy. */
export interface Surveyed {
  list(key: string, sent: readonly unknown[]): { readonly shared: number; readonly size: number } | undefined
}

/** One walk over a parsed value: holds it to the limits, and sees whether `JSON.parse` may have changed it. */
export class Survey {
  /** A lower bound on the bytes of its JSON. */
  size = 0
  /** Whether it holds an integer-like key, which `JSON.parse` moves, or a number that it may have rounded. */
  lossy = false
  #field = 'body'
  readonly #surveyed: Surveyed | undefined
  readonly #inBytes: boolean

  /** A string counts as its length, or with `inBytes` as its UTF-8, which takes a pass over it. */
  constructor(value: unknown, surveyed?: Surveyed, inBytes = false) {
    this.#surveyed = surveyed
    this.#inBytes = inBytes
    this.#visit(value, 0)
  }

  #visit(value: unknown, depth: number): void {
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
      const known = depth === 2 ? this.#surveyed?.list(this.#field, value) : undefined
      this.size += known?.size ?? 0
      for (let index = known?.shared ?? 0; index < value.length && this.size <= MAX_BODY_BYTES; index++) {
        this.#visit(value[index], depth)
      }
    } else {
      for (const key in value) {
        if (depth === 1) this.#field = key
        const first = key.charCodeAt(0)
        if (first <= 0x39 && first >= 0x30) this.lossy = true
        this.size += key.length + 3
        this.#visit((value as JsonObject)[key], depth)
      }
    }
    if (this.size > MAX_BODY_BYTES) throw bodyTooLarge()
  }
}

/** A double holds any decimal of 15 digits; one that needs more may have lost some. */
function mayBeRounded(value: number): boolean {
  return Math.abs(value) > Number.MAX_SAFE_INTEGER || Number(value.toPrecision(15)) !== value
}

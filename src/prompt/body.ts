import type { JsonSource } from '#binding'
import { CachemeterError, messageOf } from '../errors.ts'
import { callNative, native } from '../native/index.ts'
import { checkLimits } from './check-limits.ts'
import { isObject, type JsonObject, stringify } from './json.ts'
import { bodyTooLarge, MAX_BODY_BYTES, MAX_DEPTH, tooDeep, WIDEST_UNIT } from './limits.ts'
import { invalid, type Path } from './path.ts'

/** A request body: a parsed object, JSON text, or its UTF-8 bytes. It is never modified. */
export type BodyInput = object | string | Uint8Array | ArrayBuffer

/** From this length, depth is checked before parsing, which takes seconds on megabytes of brackets. */
const SCAN_FIRST_LENGTH = 1 << 20

const utf8 = new TextDecoder('utf-8', { fatal: true })

/** The text that a body was parsed from, read again only where `JSON.parse` lost something. */
class Source {
  readonly #text: string
  #exact: JsonSource | undefined

  constructor(text: string) {
    this.#text = text
  }

  at(path: Path): string | null {
    return callNative(() => {
      this.#exact ??= new native.JsonSource(this.#text)
      return this.#exact.at(path.map(String))
    })
  }
}

/** A body within the limits, which can give any value in it with the digits and key order that were sent. */
export class RequestBody {
  readonly value: JsonObject
  /** The JSON text that `value` is the whole of, if it came as text or bytes. A relay drops it once it is sent. */
  text: string | undefined
  readonly #source: Source | undefined
  readonly #base: Path

  private constructor(value: JsonObject, text?: string, source?: Source, base: Path = []) {
    this.value = value
    this.text = text
    this.#source = source
    this.#base = base
  }

  static from(input: unknown): RequestBody {
    if (input instanceof RequestBody) return input
    if (typeof input === 'string') return RequestBody.#parse(input, Buffer.byteLength(input))
    if (input instanceof Uint8Array || input instanceof ArrayBuffer) return RequestBody.#parse(input, input.byteLength)
    if (!isObject(input)) throw invalid(['body'], 'must be a JSON object, its text or its bytes')
    if (checkLimits(input).size * WIDEST_UNIT > MAX_BODY_BYTES) checkLimits(input, 0, true)
    return new RequestBody(input)
  }

  static #parse(input: string | Uint8Array | ArrayBuffer, bytes: number): RequestBody {
    if (bytes > MAX_BODY_BYTES) throw bodyTooLarge()
    if (bytes > SCAN_FIRST_LENGTH) {
      const encoded = typeof input === 'string' ? Buffer.from(input) : input
      if (native.nestsDeeper(encoded instanceof Uint8Array ? encoded : new Uint8Array(encoded), MAX_DEPTH)) {
        throw tooDeep('body')
      }
    }
    let text: string
    let value: unknown
    try {
      text = typeof input === 'string' ? input.replace(/^\ufeff/, '') : utf8.decode(input)
      value = JSON.parse(text)
    } catch (cause) {
      throw new CachemeterError('invalid_json', `body is not valid JSON: ${messageOf(cause)}`, { param: 'body', cause })
    }
    if (!isObject(value)) throw invalid(['body'], 'must be a JSON object')
    return new RequestBody(value, text, checkLimits(value).lossy ? new Source(text) : undefined)
  }

  /** Whether `value` differs from the text that it came from, so that only `json` gives it exactly. */
  get lossy(): boolean {
    return this.#source !== undefined
  }

  /** The JSON of `value`, which stands at `path`, without spacing. */
  json(value: unknown, path: Path): string {
    const exact = this.#source && checkLimits(value).lossy ? this.#source.at([...this.#base, ...path]) : null
    return exact ?? stringify(value)
  }

  /**
   * Lets go of the text and of these members of `value`, which is ours if it came as text. An open call would otherwise
   * hold each message twice more, and the garbage collector would copy all of it.
   */
  release(keys: readonly string[]): void {
    if (this.text === undefined) return
    this.text = undefined
    for (const key of keys) if (this.value[key] !== undefined) this.value[key] = undefined
  }

  /** The object at `path` as a body of its own, such as the request within a log line. */
  within(value: JsonObject, path: Path): RequestBody {
    return new RequestBody(value, undefined, this.#source, [...this.#base, ...path])
  }

  /** This body with an edited value in which all that remains keeps its path, such as one with fewer messages. */
  edited(value: JsonObject): RequestBody {
    return this.within(value, [])
  }
}

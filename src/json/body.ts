import type { JsonSource } from '#binding'
import { CachemeterError, messageOf } from '../errors.ts'
import { callNative, native } from '../native/index.ts'
import { runSync, SLICE_LENGTH, type Sliced } from '../native/time-slices.ts'
import { checkLimits } from './check-limits.ts'
import { childrenOf } from './json-spans.ts'
import {
  bodyTooLarge,
  LARGE_BODY_BYTES,
  MAX_BODY_BYTES,
  MAX_DEPTH,
  MAX_VALUES,
  tooDeep,
  tooManyValues,
  WIDEST_UNIT,
} from './limits.ts'
import { invalid, type Path } from './path.ts'
import { parseInSlices } from './sliced-json.ts'
import { isObject, type JsonObject, stringify } from './values.ts'

/** A request body: a parsed object, JSON text, or its UTF-8 bytes. It is never modified. */
export type BodyInput = object | string | Uint8Array | ArrayBuffer

/** From this length, structure is checked before parsing, which takes seconds on megabytes of brackets. */
const SCAN_FIRST_LENGTH = 2 * MAX_VALUES

const utf8 = new TextDecoder('utf-8', { fatal: true })

/** Refuses JSON that is too long, too deep or of too many values, without parsing it. */
export function* checkStructure(json: Uint8Array): Sliced<void> {
  if (json.length > MAX_BODY_BYTES) throw bodyTooLarge()
  if (json.length <= SCAN_FIRST_LENGTH) return
  const stats = new native.JsonStats()
  for (let ended = false; !ended; yield) {
    ended = stats.advance(json, SLICE_LENGTH)
    if (stats.maxDepth > MAX_DEPTH) throw tooDeep('body')
    if (stats.values >= MAX_VALUES) throw tooManyValues()
  }
}

/** The text that a body was parsed from, read again only where `JSON.parse` lost something. */
class Source {
  readonly #json: string | Buffer
  #exact: JsonSource | undefined
  /** Of a large text, only the members that are asked for are read. */
  #children: Map<string, Source> | undefined

  constructor(json: string | Buffer) {
    this.#json = json
  }

  at(path: Path): string | null {
    const json = this.#json
    if (typeof json !== 'string' && json.length > SLICE_LENGTH && path.length > 0) {
      this.#children ??= new Map([...(childrenOf(json) ?? [])].map(([key, bytes]) => [key, new Source(bytes)]))
      const child = this.#children.get(String(path[0]))
      if (child) return child.at(path.slice(1))
    }
    return callNative(() => {
      this.#exact ??= new native.JsonSource(typeof json === 'string' ? json : utf8.decode(json))
      return this.#exact.at(path.map(String))
    })
  }
}

function invalidJson(cause: unknown): CachemeterError {
  return new CachemeterError('invalid_json', `body is not valid JSON: ${messageOf(cause)}`, { param: 'body', cause })
}

/** A promise, a request or a stream has no keys of a body, so it would pass for one that lacks its messages. */
function checkParsed(body: JsonObject): void {
  if (typeof body.then === 'function') throw invalid(['body'], 'is a promise: await it first')
  const kind = Object.prototype.toString.call(body).slice('[object '.length, -1)
  if (typeof body.arrayBuffer === 'function') {
    const name = kind === 'Object' ? 'Request' : kind
    throw invalid(['body'], `is a ${name}: pass await ${name.toLowerCase()}.arrayBuffer()`)
  }
  if (Symbol.asyncIterator in body) throw invalid(['body'], 'is a stream: read it to its end, and pass its bytes')
  if (kind !== 'Object' && kind !== 'Module')
    throw invalid(['body'], `must be a JSON object, its text or its bytes (got ${kind})`)
}

export function isLarge(input: unknown): input is Uint8Array {
  return input instanceof Uint8Array && input.length > LARGE_BODY_BYTES
}

/** A body within the limits, which can give any value in it with the digits and key order that were sent. */
export class RequestBody {
  readonly value: JsonObject
  readonly #source: Source | undefined
  readonly #base: Path
  /** The list from which items were left out, and by how much the indexes of the others are therefore lower. */
  #listKey: string | undefined
  skipped = 0

  private constructor(value: JsonObject, source?: Source, base: Path = []) {
    this.value = value
    this.#source = source
    this.#base = base
  }

  static from(input: unknown): RequestBody {
    if (input instanceof RequestBody) return input
    if (typeof input === 'string') return RequestBody.#parse(input, Buffer.byteLength(input))
    if (input instanceof Uint8Array || input instanceof ArrayBuffer) return RequestBody.#parse(input, input.byteLength)
    if (!isObject(input)) throw invalid(['body'], 'must be a JSON object, its text or its bytes')
    checkParsed(input)
    return RequestBody.ofSize(input, checkLimits(input).size)
  }

  /** For a value that `checkLimits` has passed, whole or piece by piece. */
  static ofSize(value: JsonObject, size: number): RequestBody {
    if (size * WIDEST_UNIT > MAX_BODY_BYTES) checkLimits(value, 0, true)
    return new RequestBody(value)
  }

  /** `from`, with pauses within a large body. */
  static *read(input: unknown): Sliced<RequestBody> {
    if (!isLarge(input)) return RequestBody.from(input)
    const json = Buffer.from(input.buffer, input.byteOffset, input.length)
    yield* checkStructure(json)
    let value: unknown
    try {
      value = yield* parseInSlices(json)
    } catch (cause) {
      throw invalidJson(cause)
    }
    yield
    return RequestBody.#parsed(value, json)
  }

  /** A body whose list `listKey` lacks its first `skipped` items. Paths still count them. */
  static *partial(json: Uint8Array, listKey: string, skipped: number): Sliced<RequestBody> {
    const body = yield* RequestBody.read(json)
    body.#listKey = listKey
    body.skipped = skipped
    return body
  }

  static #parse(input: string | Uint8Array | ArrayBuffer, bytes: number): RequestBody {
    if (bytes > MAX_BODY_BYTES) throw bodyTooLarge()
    if (bytes > SCAN_FIRST_LENGTH) {
      const encoded = typeof input === 'string' ? Buffer.from(input) : input
      runSync(checkStructure(encoded instanceof Uint8Array ? encoded : new Uint8Array(encoded)))
    }
    let text: string
    let value: unknown
    try {
      text = typeof input === 'string' ? input.replace(/^\ufeff/, '') : utf8.decode(input)
      value = JSON.parse(text)
    } catch (cause) {
      throw invalidJson(cause)
    }
    return RequestBody.#parsed(value, text)
  }

  static #parsed(value: unknown, json: string | Buffer): RequestBody {
    if (!isObject(value)) throw invalid(['body'], 'must be a JSON object')
    return new RequestBody(value, checkLimits(value).lossy ? new Source(json) : undefined)
  }

  /** Whether `value` differs from the text that it came from, so that only `json` gives it exactly. */
  get lossy(): boolean {
    return this.#source !== undefined
  }

  /** The JSON of `value`, which stands at `path`, without spacing. */
  json(value: unknown, path: Path): string {
    if (!this.#source || !checkLimits(value).lossy) return stringify(value)
    const inList = path.length > 1 && path[0] === this.#listKey
    const place = inList ? path.with(1, (path[1] as number) - this.skipped) : path
    return this.#source.at([...this.#base, ...place]) ?? stringify(value)
  }

  /** The object at `path` as a body of its own, such as the request within a log line. */
  within(value: JsonObject, path: Path): RequestBody {
    return new RequestBody(value, this.#source, [...this.#base, ...path])
  }

  /** This body with an edited value in which all that remains keeps its path, such as one with fewer messages. */
  edited(value: JsonObject): RequestBody {
    return this.within(value, [])
  }
}

import { checkStructure, RequestBody } from '../../json/body.ts'
import { checkLimits } from '../../json/check-limits.ts'
import { itemEnds, MAX_MEMBERS, type Member, nextMember, OPEN_ARRAY } from '../../json/json-spans.ts'
import { MAX_BODY_BYTES } from '../../json/limits.ts'
import type { JsonObject } from '../../json/values.ts'
import { native } from '../../native/index.ts'
import type { Sliced } from '../../native/time-slices.ts'
import { copyOf, Rope } from './rope.ts'
import {
  type Comparison,
  type Incoming,
  MIN_KEPT_BYTES,
  type PartialParse,
  type RequestSnapshot,
  type Shared,
} from './snapshot.ts'

/** A long member of the body that every turn repeats. */
interface Field extends Shared {
  readonly json: Buffer
  readonly value: unknown
}

/** The system messages at the start of the list. */
interface Opening extends Shared {
  readonly json: Buffer
}

interface Span extends Member {
  readonly end: number
}

const FIELD_KEYS = new Set(['tools', 'system', 'instructions'])
/** Its bytes, its parsed value, its parts and the engine's bytes for it, as a multiple of the first. */
const FIELD_WEIGHT = 8
/** Stands for what is left out. Nothing that follows it can join it into another value, as `.5` would a number. */
const PLACEHOLDER = Buffer.from('{}')
/** A client rewrites its last item, to move a marker. */
const OPEN_ITEMS = 1
const NO_OPENING: Opening = { json: Buffer.alloc(0), bytes: 0, holders: 0 }

/** A request's list from just after its `[` to the end of its last item, and its long fields. */
export class ByteSnapshot implements RequestSnapshot {
  readonly opening: Opening
  readonly rest: Rope
  /** The offset after each item. */
  readonly ends: readonly number[]
  readonly fields: ReadonlyMap<string, Field>
  readonly shared: readonly Shared[]

  constructor(opening: Opening, rest: Rope, ends: readonly number[], fields: ReadonlyMap<string, Field>) {
    this.opening = opening
    this.rest = rest
    this.ends = ends
    this.fields = fields
    this.shared = [opening, ...fields.values()]
  }

  get items(): number {
    return this.ends.length
  }

  get bytes(): number {
    return this.rest.bytes + 8 * this.ends.length
  }

  get chunks(): Buffer[] {
    return [this.opening.json, this.rest.settled, this.rest.open]
  }

  /** The list and the fields, parsed anew. */
  parse(listKey: string): JsonObject {
    const members = [...this.fields].map(([key, { json }]) => [key, JSON.parse(json.toString())])
    return { ...Object.fromEntries(members), [listKey]: JSON.parse(`[${Buffer.concat(this.chunks)}]`) }
  }

  symbolAt(position: number): number | undefined {
    const { json } = this.opening
    return position < json.length ? json[position] : this.rest.at(position - json.length)
  }
}

/** A request's bytes, which are compared span by span with those of an earlier one. */
export class IncomingBytes implements Incoming<ByteSnapshot> {
  readonly parsed = false
  readonly #json: Buffer
  readonly #listKey: string
  /** Just after the list's `[`. */
  readonly #listStart: number
  readonly #spansBefore: readonly Span[]

  private constructor(json: Buffer, listKey: string, listStart: number, spansBefore: readonly Span[]) {
    this.#json = json
    this.#listKey = listKey
    this.#listStart = listStart
    this.#spansBefore = spansBefore
  }

  /** `likely` is a request whose fields this one may repeat, which are then compared and not scanned. */
  static open(json: Buffer, listKey: string, likely: ByteSnapshot | undefined): IncomingBytes | undefined {
    if (json.length < MIN_KEPT_BYTES || json.length > MAX_BODY_BYTES) return undefined
    const spans: Span[] = []
    const list = scanMembers(json, 0, listKey, likely, spans)
    return list && json[list.start] === OPEN_ARRAY ? new IncomingBytes(json, listKey, list.start + 1, spans) : undefined
  }

  symbolAt(position: number): number | undefined {
    return this.#json[this.#listStart + position]
  }

  compare({ chunks, ends }: ByteSnapshot): Comparison {
    let position = 0
    for (const chunk of chunks) {
      const equal = chunk.length && native.commonPrefix(this.#json, this.#listStart + position, chunk, chunk.length)
      position += equal
      if (equal < chunk.length) break
    }
    return { position, equalItems: ends.findLastIndex((end) => end <= position) + 1 }
  }

  /** What is left out was valid JSON before, so the parser accepts the rest if and only if it would accept the whole. */
  *parseRest(earlier: ByteSnapshot | undefined, kept: number): Sliced<PartialParse<ByteSnapshot> | undefined> {
    const json = this.#json
    const listKey = this.#listKey
    const listStart = this.#listStart
    const keptBytes = earlier?.ends[kept - 1] ?? 0
    yield* checkStructure(json)
    const found = itemEnds(json, listStart + keptBytes)
    if (!found) return undefined
    const ends = earlier?.ends.slice(0, kept) ?? []
    for (let item = 0; item < found.length - 1; item++) ends.push((found[item] as number) - listStart)
    const spans = [...this.#spansBefore, { key: listKey, start: listStart, end: listStart + keptBytes }]
    if (scanMembers(json, found.at(-1) as number, listKey, earlier, spans) !== null) return undefined

    yield
    const fields = new Map<string, Field>()
    const pieces: Buffer[] = []
    let from = 0
    for (const { key, start, end } of spans) {
      const field = earlier?.fields.get(key)
      if (field && field.json.length === end - start && holds(json, start, field)) fields.set(key, field)
      else if (key !== listKey || kept === 0) continue
      pieces.push(json.subarray(from, start), PLACEHOLDER)
      from = end
    }
    const partial = from === 0 ? json : Buffer.concat([...pieces, json.subarray(from)])
    const body = yield* RequestBody.partial(partial, listKey, Math.max(0, kept - 1))
    for (const [key, { value }] of fields) body.value[key] = value

    const takeSnapshot = (openingItems: number): ByteSnapshot => {
      for (const span of spans) if (span.key !== listKey && !fields.has(span.key)) keepField(json, span, body, fields)
      return this.#takeSnapshot(earlier, keptBytes, ends, ends[openingItems - 1] ?? 0, fields)
    }
    return { body, sameTools: fields.has('tools'), takeSnapshot }
  }

  #takeSnapshot(
    earlier: ByteSnapshot | undefined,
    keptBytes: number,
    ends: readonly number[],
    openingBytes: number,
    fields: ReadonlyMap<string, Field>,
  ): ByteSnapshot {
    const view = (start: number, end: number): Buffer =>
      this.#json.subarray(this.#listStart + start, this.#listStart + end)
    const before = earlier?.opening.json.length === openingBytes && keptBytes >= openingBytes ? earlier : undefined
    const opening =
      before?.opening ??
      (openingBytes === 0 ? NO_OPENING : { json: copyOf(view(0, openingBytes)), bytes: openingBytes, holders: 0 })
    const from = before ? keptBytes : openingBytes
    const openFrom = (ends.at(-1 - OPEN_ITEMS) ?? 0) - openingBytes
    const rest = (before?.rest ?? Rope.EMPTY).replace(from - openingBytes, view(from, ends.at(-1) ?? 0), openFrom)
    return new ByteSnapshot(opening, rest, ends, fields)
  }
}

function holds(json: Buffer, start: number, field: Field): boolean {
  return native.commonPrefix(json, start, field.json, field.json.length) === field.json.length
}

/** Adds the spans of the long fields, up to the list (which it gives) or the end (null). Undefined on any doubt. */
function scanMembers(
  json: Buffer,
  after: number,
  listKey: string,
  likely: ByteSnapshot | undefined,
  spans: Span[],
): Member | null | undefined {
  let member = nextMember(json, after)
  for (let count = 0; member && member.key !== listKey; count++) {
    const { key, start } = member
    const field = likely?.fields.get(key)
    const end = field && holds(json, start, field) ? start + field.json.length : native.valueEnd(json, start)
    if (end === null || count === MAX_MEMBERS || spans.some((span) => span.key === key)) return undefined
    if (FIELD_KEYS.has(key)) spans.push({ key, start, end })
    member = nextMember(json, end)
  }
  return member
}

/** A system prompt is read again from its value, which must therefore hold all that its text did. */
function keepField(json: Buffer, { key, start, end }: Span, body: RequestBody, fields: Map<string, Field>): void {
  const value = body.value[key]
  if (typeof value !== 'string' && !Array.isArray(value)) return
  if (key !== 'tools' && body.lossy && checkLimits(value).lossy) return
  fields.set(key, { json: copyOf(json.subarray(start, end)), value, bytes: FIELD_WEIGHT * (end - start), holders: 0 })
}

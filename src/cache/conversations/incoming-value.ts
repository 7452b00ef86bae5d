import { RequestBody } from '../../json/body.ts'
import { checkLimits, LimitWalk } from '../../json/check-limits.ts'
import type { JsonObject } from '../../json/values.ts'
import type { Sliced } from '../../native/time-slices.ts'
import { follow, MISMATCH, trace } from './outline.ts'
import {
  type Comparison,
  type Incoming,
  MIN_KEPT_BYTES,
  type PartialParse,
  type RequestSnapshot,
  type Shared,
} from './snapshot.ts'

type Outline = readonly unknown[]

interface Tools extends Shared {
  readonly outline: Outline
  readonly size: number
}

// A position is an item, a place in that item's outline, and an offset in the string that stands there.
const OFFSETS = 2 ** 26
const PLACES = 2 ** 10
/** A string takes up to two bytes a character, and some are held a second time, joined or as JSON. */
const BYTES_PER_CHARACTER = 3
const BYTES_PER_ITEM = 200
const TOOLS_WEIGHT = 8

function symbolIn(outline: Outline | undefined, position: number): unknown {
  const leaf = outline?.[Math.floor(position / OFFSETS) % PLACES]
  return typeof leaf === 'string' ? leaf.charCodeAt(position % OFFSETS) : leaf
}

const itemAt = (position: number): number => Math.floor(position / (PLACES * OFFSETS))

/** The outline of each item in a parsed request's list, and that of its tools. */
export class ValueSnapshot implements RequestSnapshot {
  readonly outlines: readonly Outline[]
  /** The size of the list up to the end of each item, as `checkLimits` counts it. */
  readonly sizes: readonly number[]
  readonly tools: Tools | undefined
  readonly shared: readonly Shared[]
  readonly bytes: number

  /** The opening items' strings are those of the conversation's system prompt, and are counted with that. */
  constructor(outlines: readonly Outline[], sizes: readonly number[], tools: Tools | undefined, sharedSize: number) {
    this.outlines = outlines
    this.sizes = sizes
    this.tools = tools
    this.shared = tools ? [tools] : []
    this.bytes = BYTES_PER_CHARACTER * ((sizes.at(-1) ?? 0) - sharedSize) + BYTES_PER_ITEM * sizes.length
  }

  get items(): number {
    return this.outlines.length
  }

  symbolAt(position: number): unknown {
    return symbolIn(this.outlines[itemAt(position)], position)
  }
}

/** A parsed request, whose items are compared by value with those of an earlier one. */
export class IncomingValue implements Incoming<ValueSnapshot> {
  readonly parsed = true
  readonly #value: JsonObject
  readonly #listKey: string
  readonly #list: readonly unknown[]
  /** Set where the body has been held to the limits already. */
  readonly #checked: RequestBody | undefined
  #traced: { item: number; outline: unknown[] } | undefined

  private constructor(value: JsonObject, listKey: string, checked: RequestBody | undefined) {
    this.#value = value
    this.#listKey = listKey
    this.#list = value[listKey] as unknown[]
    this.#checked = checked
  }

  /** Two lossy bodies may have equal values and differ in their digits. */
  static open(input: JsonObject | RequestBody, listKey: string): IncomingValue | undefined {
    const checked = input instanceof RequestBody ? input : undefined
    const value = checked?.value ?? (input as JsonObject)
    return Array.isArray(value[listKey]) && !checked?.lossy ? new IncomingValue(value, listKey, checked) : undefined
  }

  symbolAt(position: number): unknown {
    return symbolIn(this.#outlineOf(itemAt(position)), position)
  }

  #outlineOf(item: number): Outline {
    if (this.#traced?.item !== item) {
      this.#traced = { item, outline: [] }
      checkLimits(this.#list[item], 2)
      trace(this.#list[item], this.#traced.outline)
    }
    return this.#traced.outline
  }

  compare({ outlines }: ValueSnapshot): Comparison {
    const list = this.#list
    const most = Math.min(list.length, outlines.length)
    let item = 0
    while (item < most && follow(list[item], outlines[item] as Outline, 0) !== MISMATCH) item++
    const within = item < most ? firstDifference(this.#outlineOf(item), outlines[item] as Outline) : 0
    return { position: item * PLACES * OFFSETS + within, equalItems: item }
  }

  *parseRest(earlier: ValueSnapshot | undefined, kept: number): Sliced<PartialParse<ValueSnapshot>> {
    const value = this.#value
    const list = this.#list
    const knownTools =
      earlier?.tools && follow(value.tools, earlier.tools.outline, 0) !== MISMATCH ? earlier.tools : undefined
    const walk = new LimitWalk()
    walk.size = earlier?.sizes[kept - 1] ?? 0
    const sizes = earlier?.sizes.slice(0, kept) ?? []
    for (let item = kept; item < list.length; item++) {
      walk.visit(list[item], 2)
      sizes.push(walk.size)
    }
    const toolsSize = knownTools?.size ?? (value.tools == null ? 0 : checkLimits(value.tools, 1).size)
    for (const key in value) {
      walk.size += key.length
      if (key !== 'tools' && key !== this.#listKey) walk.visit(value[key], 1)
    }
    const size = walk.size + toolsSize

    const takeSnapshot = (openingItems: number): ValueSnapshot | undefined => {
      if (size < MIN_KEPT_BYTES) return undefined
      const outlines = earlier?.outlines.slice(0, kept) ?? []
      for (let item = kept; item < list.length; item++) {
        const outline: unknown[] = []
        if (!trace(list[item], outline)) return undefined
        outlines.push(outline)
      }
      const sharedSize = kept >= openingItems ? (sizes[openingItems - 1] ?? 0) : 0
      return new ValueSnapshot(outlines, sizes, knownTools ?? traceTools(value.tools, toolsSize), sharedSize)
    }
    return { body: this.#checked ?? RequestBody.ofSize(value, size), sameTools: knownTools !== undefined, takeSnapshot }
  }
}

function traceTools(tools: unknown, size: number): Tools | undefined {
  const outline: unknown[] = []
  return Array.isArray(tools) && trace(tools, outline)
    ? { outline, size, bytes: TOOLS_WEIGHT * size, holders: 0 }
    : undefined
}

function firstDifference(one: Outline, other: Outline): number {
  let place = 0
  while (place < PLACES - 1 && one[place] === other[place]) place++
  const [mine, theirs] = [one[place], other[place]]
  let offset = 0
  if (typeof mine === 'string' && typeof theirs === 'string') {
    // Strings compare at the speed of `memcmp`, and single characters do not.
    for (const step of [1024, 32, 1]) {
      while (offset < mine.length && mine.slice(offset, offset + step) === theirs.slice(offset, offset + step)) {
        offset = Math.min(offset + step, mine.length)
      }
    }
  }
  return place * OFFSETS + offset
}

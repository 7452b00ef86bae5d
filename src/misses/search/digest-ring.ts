import type { Plan } from '../../cache/plan.ts'
import type { Outlined, PartKind } from '../compare/outline.ts'

const WORDS_PER_PART = 2
const KIND_BITS = 2
/** What a comparison tells apart in a part without text, by the number in its two low bits. */
const KINDS: readonly PartKind[] = [
  { kind: 'text', role: 'user' },
  { kind: 'text', role: 'assistant' },
  { kind: 'reasoning', role: 'assistant' },
  { kind: 'setting', role: 'system' },
]

const kindNumberOf = ({ kind, role }: PartKind): number =>
  role === 'assistant' ? (kind === 'reasoning' ? 2 : 1) : kind === 'setting' ? 3 : 0

/** The digest and the end of each part of the latest requests. Keeping one allocates nothing, and overwrites the oldest. */
export class DigestRing {
  readonly #words: Uint32Array
  /** In words, since the ring was made. */
  #written = 0

  constructor(maxBytes: number) {
    this.#words = new Uint32Array(Math.floor(maxBytes / Uint32Array.BYTES_PER_ELEMENT))
  }

  /** Gives the place to `read` it from, or -1 for a request that would push out most of the others. */
  write(parts: readonly PartKind[], plan: Plan): number {
    const words = this.#words
    const size = WORDS_PER_PART * parts.length
    if (2 * size >= words.length) return -1
    const room = words.length - (this.#written % words.length)
    const place = size > room ? this.#written + room : this.#written
    let at = place % words.length
    for (let part = 0; part < parts.length; part++) {
      words[at++] = plan.digestWord(part)
      words[at++] = (plan.end(part) << KIND_BITS) | kindNumberOf(parts[part] as PartKind)
    }
    this.#written = place + size
    return place
  }

  /** The kinds of a request's parts, with their plan, which holds until the next `write`. Undefined once overwritten. */
  read(place: number, count: number): { parts: PartKind[]; plan: Outlined['plan'] } | undefined {
    const words = this.#words
    if (place < 0 || this.#written - place > words.length) return undefined
    const start = place % words.length
    const second = (part: number): number => words[start + WORDS_PER_PART * part + 1] as number
    const end = (part: number): number => (part < 0 ? 0 : second(part) >>> KIND_BITS)
    const parts: PartKind[] = []
    for (let part = 0; part < count; part++) parts.push(KINDS[second(part) % KINDS.length] as PartKind)
    const digestWord = (part: number): number => words[start + WORDS_PER_PART * part] as number
    return {
      parts,
      plan: { promptTokens: end(count - 1), end, length: (part) => end(part) - end(part - 1), digestWord },
    }
  }
}

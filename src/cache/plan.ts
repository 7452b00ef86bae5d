import { KEY_BYTES } from './stores/store.ts'

const KEY_WORDS = KEY_BYTES / 4
// A part's words, as `measured.rs` lays them out. The parts begin after one word.
const END = 1
const CONTENT_HASH = END + 1
const DIGEST = CONTENT_HASH + 2
const PREFIX = DIGEST + KEY_WORDS
const PART_WORDS = PREFIX + KEY_WORDS - END
/** A start, an end and a key, as `rendered.rs` lays them out. */
const SPAN_WORDS = 2 + KEY_WORDS

/** Where an image, a sound or another block without text stands in a prompt's tokens. */
export interface MediaSpan {
  readonly start: number
  readonly end: number
  /** Equal for prompts of one tenant and model that hold the same media up to here. */
  readonly key: string
}

/** What Rust made of a prompt, in one array: a list, the number of tokens, the block keys, and what it needs to go on. */
export abstract class Tokenized {
  readonly words: Uint32Array
  readonly promptTokens: number
  readonly #blocksAt: number
  #bytes: Buffer | undefined

  constructor(words: Uint32Array, wordsPerItem: number) {
    this.words = words
    this.#blocksAt = 1 + (words[0] as number) * wordsPerItem
    this.promptTokens = words[this.#blocksAt] as number
  }

  get blockKeys(): Uint8Array {
    return this.bytesAt(this.#blocksAt + 2, (this.words[this.#blocksAt + 1] as number) * KEY_BYTES)
  }

  protected bytesAt(word: number, length: number): Uint8Array {
    return new Uint8Array(this.words.buffer, this.words.byteOffset + 4 * word, length)
  }

  protected keyAt(word: number): string {
    this.#bytes ??= Buffer.from(this.words.buffer, this.words.byteOffset, this.words.byteLength)
    return this.#bytes.toString('latin1', 4 * word, 4 * word + KEY_BYTES)
  }
}

/** A list of parts: for each, its end position, content hash, digest and the key of the prefix that it ends. */
export class Plan extends Tokenized {
  readonly parts: number

  constructor(words: Uint32Array) {
    super(words, PART_WORDS)
    this.parts = words[0] as number
  }

  /** The token position at which a part ends; 0 for the part before the first. */
  end(part: number): number {
    return part < 0 ? 0 : (this.words[END + part * PART_WORDS] as number)
  }

  length(part: number): number {
    return this.end(part) - this.end(part - 1)
  }

  /** A short hash of a part as it was sent, alike under every tokenizer. It holds for this meter and tenant alone. */
  contentHash(part: number): number {
    return this.words[CONTENT_HASH + part * PART_WORDS] as number
  }

  /** One of the four words of a part's digest, which covers its tenant and its tokens. */
  digestWord(part: number, word = 0): number {
    return this.words[DIGEST + part * PART_WORDS + word] as number
  }

  /** The keys of the prefixes that end with these parts. */
  prefixKeys(parts: readonly number[]): Uint8Array {
    // From Node's pool, since memory of their own would cost these few bytes a microsecond.
    const keys = Buffer.allocUnsafe(parts.length * KEY_BYTES)
    for (let word = 0; word < parts.length * KEY_WORDS; word++) {
      keys.writeUInt32LE(this.prefixWord(parts[Math.floor(word / KEY_WORDS)] as number, word % KEY_WORDS), 4 * word)
    }
    return keys
  }

  /** One of the four words of the key of the prefix that ends with a part. */
  prefixWord(part: number, word: number): number {
    return this.words[PREFIX + part * PART_WORDS + word] as number
  }

  /** The words of the parts from this one on, by which Rust finds their tokens again. */
  partsFrom(part: number): Uint32Array {
    return this.words.subarray(END + part * PART_WORDS, END + this.parts * PART_WORDS)
  }

  span(part: number): MediaSpan {
    return { start: this.end(part - 1), end: this.end(part), key: this.keyAt(PREFIX + part * PART_WORDS) }
  }
}

/** The ids of a rendered chat template, with the media that stand among them. */
export class Rendering extends Tokenized {
  constructor(words: Uint32Array) {
    super(words, SPAN_WORDS)
  }

  get hasMedia(): boolean {
    return this.words[0] !== 0
  }

  get media(): MediaSpan[] {
    return Array.from({ length: this.words[0] as number }, (_, index) => {
      const at = 1 + index * SPAN_WORDS
      return { start: this.words[at] as number, end: this.words[at + 1] as number, key: this.keyAt(at + 2) }
    })
  }
}

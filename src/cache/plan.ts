import { KEY_BYTES } from './store.ts'

const KEY_WORDS = KEY_BYTES / 4
// A part's words, as `measured.rs` lays them out. The parts begin after one word.
const END = 1
const CONTENT_HASH = END + 1
const DIGEST = CONTENT_HASH + 2
const PREFIX = DIGEST + KEY_WORDS
const PART_WORDS = PREFIX + KEY_WORDS - END

/**
 * A prompt as Rust measured it, in one array: the number of parts; for each part its end position, content hash, digest
 * and the key of the prefix that it ends; and the key of each whole block.
 */
export class Plan {
  readonly words: Uint32Array
  readonly parts: number

  constructor(words: Uint32Array) {
    this.words = words
    this.parts = words[0] as number
  }

  get promptTokens(): number {
    return this.end(this.parts - 1)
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
    const keys = new Uint32Array(parts.length * KEY_WORDS)
    for (let word = 0; word < keys.length; word++) {
      const part = parts[Math.floor(word / KEY_WORDS)] as number
      keys[word] = this.words[PREFIX + part * PART_WORDS + (word % KEY_WORDS)] as number
    }
    return new Uint8Array(keys.buffer)
  }

  get blockKeys(): Uint8Array {
    const skipped = (END + this.parts * PART_WORDS) * 4
    return new Uint8Array(this.words.buffer, this.words.byteOffset + skipped, this.words.byteLength - skipped)
  }
}

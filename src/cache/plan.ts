import { KEY_BYTES } from './store.ts'

const KEY_WORDS = KEY_BYTES / 4

/**
 * A prompt as Rust measured it, in one array: the number of parts, each part's end position, content hash and digest,
 * the key of the prefix that ends with each part, and the key of each whole block.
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
    return part < 0 ? 0 : (this.words[1 + part] as number)
  }

  length(part: number): number {
    return this.end(part) - this.end(part - 1)
  }

  /** A short hash of a part as it was sent, alike under every tokenizer. It holds for this meter and tenant alone. */
  contentHash(part: number): number {
    return this.words[1 + this.parts + part] as number
  }

  /** One of the four words of a part's digest, which covers its tenant and its tokens. */
  digestWord(part: number, word = 0): number {
    return this.words[1 + 2 * this.parts + part * KEY_WORDS + word] as number
  }

  /** The keys of the prefixes that end with these parts. */
  prefixKeys(parts: readonly number[]): Uint8Array {
    const first = 1 + this.parts * (2 + KEY_WORDS)
    const keys = new Uint32Array(parts.length * KEY_WORDS)
    for (let word = 0; word < keys.length; word++) {
      const part = parts[Math.floor(word / KEY_WORDS)] as number
      keys[word] = this.words[first + part * KEY_WORDS + (word % KEY_WORDS)] as number
    }
    return new Uint8Array(keys.buffer)
  }

  get blockKeys(): Uint8Array {
    const skipped = (1 + this.parts * (2 + 2 * KEY_WORDS)) * 4
    return new Uint8Array(this.words.buffer, this.words.byteOffset + skipped, this.words.byteLength - skipped)
  }
}

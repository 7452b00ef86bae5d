import { CachemeterError } from '../../errors.ts'

/** A frame opens with its length, that of its headers and a checksum, and closes with another checksum. */
const PRELUDE_BYTES = 12
const CHECKSUM_BYTES = 4

/** Cuts AWS's binary event stream into payloads. The SDK that reads the same bytes checks their checksums. */
export class EventFrames {
  /** How many bytes wait for the rest of their frame. */
  held = 0
  #pieces: Buffer[] = []
  #needed = PRELUDE_BYTES

  feed(bytes: Uint8Array, onPayload: (payload: string) => void): void {
    this.#pieces.push(Buffer.from(bytes))
    this.held += bytes.length
    if (this.held < this.#needed) return
    let rest = Buffer.concat(this.#pieces)
    for (;;) {
      this.#needed = rest.length < PRELUDE_BYTES ? PRELUDE_BYTES : rest.readUInt32BE(0)
      if (this.#needed < PRELUDE_BYTES)
        throw new CachemeterError('unsupported', 'a reply is not text, JSON or an event stream')
      if (rest.length < this.#needed) break
      onPayload(rest.toString('utf8', PRELUDE_BYTES + rest.readUInt32BE(4), this.#needed - CHECKSUM_BYTES))
      rest = rest.subarray(this.#needed)
    }
    this.#pieces = [rest]
    this.held = rest.length
  }
}

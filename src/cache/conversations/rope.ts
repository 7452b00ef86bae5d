/** Memory that is only ever added to, so that a view of its start stays valid. */
interface Arena {
  readonly bytes: Buffer
  used: number
}

const NOTHING = Buffer.alloc(0)
/** An arena that is outgrown gets an eighth to spare, so a byte is copied eight times on average. */
const SPARE_SHIFT = 3

/**
 * Bytes that grow at their end from turn to turn. A rope never changes. The next one shares all of its memory but the
 * open end, which is what a client may still rewrite.
 */
export class Rope {
  static readonly EMPTY: Rope = new Rope({ bytes: NOTHING, used: 0 }, NOTHING, NOTHING)

  readonly settled: Buffer
  readonly open: Buffer
  readonly #arena: Arena

  private constructor(arena: Arena, settled: Buffer, open: Buffer) {
    this.#arena = arena
    this.settled = settled
    this.open = open
  }

  get length(): number {
    return this.settled.length + this.open.length
  }

  /** The memory that it keeps alive. */
  get bytes(): number {
    return this.#arena.bytes.length + this.open.length
  }

  at(offset: number): number | undefined {
    return offset < this.settled.length ? this.settled[offset] : this.open[offset - this.settled.length]
  }

  /** Views of the bytes from `start` on, none of them empty. */
  from(start: number): Buffer[] {
    const { settled, open } = this
    if (start >= settled.length) return start < this.length ? [open.subarray(start - settled.length)] : []
    const first = start === 0 ? settled : settled.subarray(start)
    return open.length === 0 ? [first] : [first, open]
  }

  /** Its first `kept` bytes and then `added`, open from `openFrom` on or from where this one is. */
  replace(kept: number, added: Uint8Array, openFrom: number): Rope {
    if (kept === 0 && this !== Rope.EMPTY) return Rope.EMPTY.replace(0, added, openFrom)
    const shared = Math.min(kept, this.settled.length)
    const length = kept + added.length
    const boundary = Math.min(Math.max(shared, openFrom), length)
    let arena = this.#arena
    if (arena.used !== shared || arena.bytes.length < boundary) {
      arena = { bytes: allocate(boundary + (boundary >> SPARE_SHIFT)), used: shared }
      this.settled.copy(arena.bytes, 0, 0, shared)
    }
    arena.used = boundary
    const open = allocate(length - boundary)
    const place = (piece: Uint8Array, at: number): void => {
      const settling = Math.min(piece.length, boundary - at)
      if (settling <= 0) open.set(piece, at - boundary)
      else if (settling === piece.length) arena.bytes.set(piece, at)
      else {
        arena.bytes.set(piece.subarray(0, settling), at)
        open.set(piece.subarray(settling))
      }
    }
    if (kept > shared) place(this.open.subarray(0, kept - shared), shared)
    place(added, kept)
    return new Rope(arena, arena.bytes.subarray(0, boundary), open)
  }
}

export function copyOf(bytes: Uint8Array): Buffer {
  const copy = allocate(bytes.length)
  copy.set(bytes)
  return copy
}

/** Outside Node's pool, where a few bytes would keep a whole page of it alive. */
function allocate(length: number): Buffer {
  return length === 0 ? NOTHING : Buffer.allocUnsafeSlow(length)
}

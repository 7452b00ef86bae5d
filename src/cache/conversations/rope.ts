import { native } from '../../native/index.ts'

/** Memory that is only ever added to, so that a view of its start stays valid. */
interface Arena {
  readonly bytes: Buffer
  used: number
}

const NOTHING = Buffer.alloc(0)
/** An arena that is outgrown gets an eighth to spare, so a byte is copied eight times on average. */
const SPARE_SHIFT = 3
const MIN_SPARE = 2048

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

  /** Takes over bytes that nothing else will change. */
  static of(bytes: Buffer): Rope {
    return new Rope({ bytes, used: bytes.length }, bytes, NOTHING)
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

  /**
   * Its first `kept` bytes and then `added`. If that rewrites any, the next turn is expected to rewrite those from
   * `openFrom` on.
   */
  replace(kept: number, added: Uint8Array, openFrom = Infinity): Rope {
    const { settled } = this
    const length = kept + added.length
    const repeated = kept < settled.length ? native.commonPrefix(settled, kept, added, added.length) : 0
    const appends = kept + repeated >= settled.length
    const shared = appends ? settled.length : kept
    const rewrites = kept > 0 && (!appends || this.open.length > 0)
    const boundary = rewrites ? Math.min(Math.max(shared, openFrom), length) : length
    let arena = this.#arena
    if (arena.used !== shared || arena.bytes.length < boundary) {
      // Most first requests are the last too, and need no room to grow.
      arena = {
        bytes: allocate(kept === 0 ? boundary : boundary + Math.max(MIN_SPARE, boundary >> SPARE_SHIFT)),
        used: 0,
      }
      if (shared > 0) settled.copy(arena.bytes, 0, 0, shared)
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
    place(shared > kept ? added.subarray(shared - kept) : added, Math.max(shared, kept))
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

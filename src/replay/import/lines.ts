import { closeSync, openSync, readSync } from 'node:fs'
import type { FileHandle } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { LRUCache } from 'lru-cache'
import { namelessFile, reasonOf, unreadable } from './file.ts'

/** Where a line's bytes can be had again. */
export interface Extent {
  /** The log's name, which is its path unless the line is `spooled`. */
  readonly file: string
  readonly spooled: boolean
  readonly offset: number
  readonly length: number
}

const BUFFER_BYTES = 8 * 1024 * 1024
const MAX_OPEN_FILES = 64
const WINDOW_BYTES = 64 * 1024
const NEAR_BYTES = 4096
/** No file has this name. */
const SPOOL = '\0'

/**
 * Reads lines in any order. One that a plain file holds is read in place. The others go to a temporary file that has no
 * name and goes with the process, once they outgrow a buffer.
 */
export class Lines {
  readonly #open = new LRUCache<string, number>({ max: MAX_OPEN_FILES, dispose: (descriptor) => closeSync(descriptor) })
  #spool: FileHandle | undefined
  #written = 0
  #buffer = Buffer.allocUnsafe(0)
  #buffered = 0
  /** The bytes that were last read from a file. */
  #window = Buffer.allocUnsafe(WINDOW_BYTES)
  #held = { source: '', start: 0, end: 0 }

  /** Gives the offset of the line in the spool. */
  spool(bytes: Buffer): number {
    const end = this.#buffered + bytes.length
    if (end > this.#buffer.length) this.#buffer = Buffer.concat([this.#buffer], Math.max(end, 2 * this.#buffer.length))
    bytes.copy(this.#buffer, this.#buffered)
    this.#buffered = end
    return this.#written + end - bytes.length
  }

  async drain(file: string): Promise<void> {
    if (this.#buffered < BUFFER_BYTES) return
    try {
      this.#spool ??= await namelessFile()
      await this.#spool.appendFile(this.#buffer.subarray(0, this.#buffered))
    } catch (cause) {
      throw unreadable(file, `its copy in ${tmpdir()} failed: ${reasonOf(cause)}`)
    }
    this.#written += this.#buffered
    this.#buffered = 0
  }

  /** The bytes hold until the next read. It does not wait, since a turn of the event loop takes longer than a short line. */
  read({ file, spooled, offset, length }: Extent): Buffer {
    const buffered = offset - this.#written
    if (spooled && buffered >= 0) return this.#buffer.subarray(buffered, buffered + length)
    const source = spooled ? SPOOL : file
    const held = this.#held
    const sameSource = held.source === source
    if (!sameSource || offset < held.start || offset + length > held.end) {
      // Most logs are read in their own order or in its reverse, so the lines beside this one are read with it.
      const isNear = sameSource && offset < held.end + NEAR_BYTES && offset + length > held.start - NEAR_BYTES
      const size = isNear ? Math.max(length, WINDOW_BYTES) : length
      const start = offset < held.start ? Math.max(0, offset + length - size) : offset
      if (size > this.#window.length) this.#window = Buffer.allocUnsafe(size)
      this.#held = { source, start, end: start + this.#fill(file, spooled, start, size) }
      if (this.#held.end < offset + length) throw unreadable(file, 'it was cut short while it was read')
    }
    return this.#window.subarray(offset - this.#held.start, offset - this.#held.start + length)
  }

  #fill(file: string, spooled: boolean, start: number, size: number): number {
    try {
      const descriptor = spooled ? (this.#spool as FileHandle).fd : (this.#open.get(file) ?? openSync(file, 'r'))
      if (!spooled) this.#open.set(file, descriptor)
      return readSync(descriptor, this.#window, 0, size, start)
    } catch (cause) {
      throw unreadable(file, cause)
    }
  }

  async close(): Promise<void> {
    this.#open.clear()
    await this.#spool?.close()
  }
}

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

  /** It does not wait, since a turn of the event loop takes many times as long as reading a short line. */
  read({ file, spooled, offset, length }: Extent): Buffer {
    const start = offset - this.#written
    if (spooled && start >= 0) return this.#buffer.subarray(start, start + length)
    const bytes = Buffer.allocUnsafe(length)
    try {
      const descriptor = spooled ? (this.#spool as FileHandle).fd : (this.#open.get(file) ?? openSync(file, 'r'))
      if (!spooled) this.#open.set(file, descriptor)
      if (readSync(descriptor, bytes, 0, length, offset) === length) return bytes
    } catch (cause) {
      throw unreadable(file, cause)
    }
    throw unreadable(file, 'it was cut short while it was read')
  }

  async close(): Promise<void> {
    this.#open.clear()
    await this.#spool?.close()
  }
}

import { closeSync, openSync, readSync } from 'node:fs'
import { compressionOf, DamagedData, decompressed } from './decompress.ts'
import { type LogFile, unreadable } from './file.ts'

const BLOCK_BYTES = 1024 * 1024
const LF = 0x0a

/** A piece of a file's text. */
export interface FileBlock {
  readonly bytes: Buffer
  readonly offset: number
  /** Whether the file holds these bytes at that offset, so that they can be read again. */
  readonly inPlace: boolean
  /** False for part of a line that is longer than a block. */
  readonly wholeLines: boolean
  /** Why the text ends early after this block. */
  readonly damage: string | undefined
}

/** Cuts files into blocks at the ends of lines. Its memory is reused, since fresh pages cost more than reading does. */
export class FileBlockReader {
  readonly #free: Buffer[] = []

  release({ bytes }: FileBlock): void {
    this.#free.push(Buffer.from(bytes.buffer))
  }

  async *read(file: LogFile): AsyncGenerator<FileBlock> {
    const source = PlainFile.open(file) ?? new Stream(file)
    let [carried, offset, midLine] = [Buffer.alloc(0), 0, false]
    try {
      for (let ended = false; !ended || carried.length > 0; ) {
        const buffer = this.#free.pop() ?? Buffer.allocUnsafeSlow(BLOCK_BYTES)
        const start = carried.copy(buffer)
        const text = buffer.subarray(0, ended ? start : await source.fill(buffer, start))
        ended ||= text.length < buffer.length
        const lineEnd: number = midLine ? text.indexOf(LF) + 1 : ended ? text.length : text.lastIndexOf(LF) + 1
        const bytes = text.subarray(0, lineEnd || text.length)
        carried = Buffer.from(text.subarray(bytes.length))
        const damage = carried.length === 0 ? source.damage : undefined
        yield { bytes, offset, inPlace: source instanceof PlainFile, wholeLines: !midLine && lineEnd > 0, damage }
        offset += bytes.length
        midLine = lineEnd === 0
      }
    } finally {
      await source.close()
    }
  }
}

/** Read without waiting: the thread pool is busy with the blocks before. */
class PlainFile {
  readonly damage: undefined
  readonly #name: string
  readonly #size: number
  readonly #descriptor: number
  #position = 0

  private constructor(name: string, size: number) {
    this.#name = name
    this.#size = size
    this.#descriptor = this.#try(() => openSync(name, 'r'))
  }

  /** Undefined for a pipe or a compressed file. */
  static open({ path, size }: LogFile): PlainFile | undefined {
    if (size === undefined) return undefined
    const file = new PlainFile(path, size)
    const start = Buffer.alloc(2)
    file.fill(start, 0)
    file.#position = 0
    if (!compressionOf(start)) return file
    file.close()
    return undefined
  }

  /** Gives how far the buffer is filled, which is short of its end only at the end of the file. */
  fill(buffer: Buffer, from: number): number {
    const length = Math.min(buffer.length - from, this.#size - this.#position)
    const read = length && this.#try(() => readSync(this.#descriptor, buffer, from, length, this.#position))
    this.#position += read
    return read === 0 ? from : this.fill(buffer, from + read)
  }

  close(): void {
    closeSync(this.#descriptor)
  }

  #try<T>(step: () => T): T {
    try {
      return step()
    } catch (cause) {
      throw unreadable(this.#name, cause)
    }
  }
}

class Stream {
  damage: string | undefined
  readonly #chunks: AsyncGenerator<Buffer>
  #chunk: Buffer = Buffer.alloc(0)

  constructor(file: LogFile) {
    this.#chunks = decompressed(file.chunks())
  }

  async fill(buffer: Buffer, from: number): Promise<number> {
    for (let filled = from; ; ) {
      const copied = this.#chunk.copy(buffer, filled)
      this.#chunk = this.#chunk.subarray(copied)
      filled += copied
      const next = filled < buffer.length && (await this.#next())
      if (!next) return filled
      this.#chunk = next
    }
  }

  async #next(): Promise<Buffer | undefined> {
    try {
      return (await this.#chunks.next()).value
    } catch (error) {
      if (!(error instanceof DamagedData)) throw error
      this.damage = error.message
      return undefined
    }
  }

  async close(): Promise<void> {
    await this.#chunks.return(undefined)
  }
}

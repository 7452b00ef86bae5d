import { randomUUID } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { type FileHandle, open, stat, unlink } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { getSystemErrorMap } from 'node:util'
import { CachemeterError, messageOf } from '../../errors.ts'

export const STANDARD_INPUT = '-'
const CHUNK_BYTES = 256 * 1024

/** A file as far as it went when it was opened, or a pipe. */
export class LogFile {
  readonly path: string
  readonly name: string
  /** Undefined for a pipe. */
  readonly size: number | undefined
  /** Whether it was found in a folder, where a file that is no log is no fault. */
  readonly inFolder: boolean
  #content: Buffer | undefined

  constructor(path: string, size: number | undefined, inFolder = false) {
    this.path = path
    this.name = path === STANDARD_INPUT ? 'standard input' : path
    this.size = size
    this.inFolder = inFolder
  }

  static async open(path: string): Promise<LogFile> {
    if (path === STANDARD_INPUT) return new LogFile(path, undefined)
    const found = await stat(path).catch((cause) => Promise.reject(unreadable(path, cause)))
    if (found.isDirectory()) throw unreadable(path, 'it is a folder; name the files in it')
    return new LogFile(path, found.isFile() ? found.size : undefined)
  }

  /** Reads all of it and keeps that, so that a pipe too can be read again. Undefined if it is over `maxBytes`. */
  async hold(maxBytes: number): Promise<Buffer | undefined> {
    const chunks: Buffer[] = []
    let size = 0
    for await (const chunk of this.chunks()) {
      size += chunk.length
      if (Math.max(size, this.size ?? 0) > maxBytes) return undefined
      chunks.push(chunk)
    }
    this.#content = Buffer.concat(chunks)
    return this.#content
  }

  async *chunks(): AsyncGenerator<Buffer> {
    if (this.#content) return yield this.#content
    if (this.size === 0) return
    const range = { end: (this.size ?? Number.POSITIVE_INFINITY) - 1, highWaterMark: CHUNK_BYTES }
    try {
      yield* this.path === STANDARD_INPUT ? process.stdin : createReadStream(this.path, range)
    } catch (cause) {
      throw unreadable(this.name, cause)
    }
  }
}

export async function namelessFile(): Promise<FileHandle> {
  const path = join(tmpdir(), `cachemeter-${randomUUID()}`)
  const handle = await open(path, 'wx+', 0o600)
  await unlink(path)
  return handle
}

/** A system error's meaning, such as `no such file or directory`, without its code and call. */
export function reasonOf(cause: unknown): string {
  return getSystemErrorMap().get((cause as NodeJS.ErrnoException).errno ?? 0)?.[1] ?? messageOf(cause)
}

export function unreadable(name: string, cause: unknown): CachemeterError {
  return new CachemeterError('invalid_request', `cannot read ${name}: ${reasonOf(cause)}`, { cause })
}

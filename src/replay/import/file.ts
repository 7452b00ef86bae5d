import { randomUUID } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { type FileHandle, open, stat, unlink } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { getSystemErrorMap } from 'node:util'
import { CachemeterError, messageOf } from '../../errors.ts'

export const STANDARD_INPUT = '-'
const CHUNK_BYTES = 256 * 1024

/** A file or a pipe that gives the same bytes each time it is read, even if it has grown since. */
export class LogFile {
  readonly name: string
  /** Unknown for a pipe that has not been read yet. */
  size: number | undefined
  /** Whether it can be read at any offset. */
  readonly seekable: boolean
  readonly #path: string
  readonly #rereads: boolean
  #copy: FileHandle | undefined

  private constructor(path: string, size: number | undefined, rereads: boolean) {
    this.name = path === STANDARD_INPUT ? 'standard input' : path
    this.size = size
    this.seekable = size !== undefined
    this.#path = path
    this.#rereads = rereads
  }

  /** With `rereads`, what a pipe gives is kept in a temporary file that has no name and goes with the process. */
  static async open(path: string, rereads = false): Promise<LogFile> {
    if (path === STANDARD_INPUT) return new LogFile(path, undefined, rereads)
    const found = await stat(path).catch((cause) => Promise.reject(unreadable(path, cause)))
    if (found.isDirectory()) throw unreadable(path, 'it is a folder; name the files in it')
    return new LogFile(path, found.isFile() ? found.size : undefined, rereads)
  }

  async *chunks(): AsyncGenerator<Buffer> {
    try {
      if (this.size === undefined) yield* this.#drain()
      else if (this.size > 0) {
        const range = { start: 0, end: this.size - 1, highWaterMark: CHUNK_BYTES }
        yield* this.#copy?.createReadStream({ ...range, autoClose: false }) ?? createReadStream(this.#path, range)
      }
    } catch (cause) {
      throw cause instanceof CachemeterError ? cause : unreadable(this.name, cause)
    }
  }

  async *#drain(): AsyncGenerator<Buffer> {
    const refuse = (cause: unknown): never => {
      throw unreadable(this.name, `its copy in ${tmpdir()} failed: ${reasonOf(cause)}`)
    }
    if (this.#rereads) this.#copy = await namelessFile().catch(refuse)
    let size = 0
    for await (const chunk of this.#path === STANDARD_INPUT ? process.stdin : createReadStream(this.#path)) {
      await this.#copy?.appendFile(chunk).catch(refuse)
      this.size = size += chunk.length
      yield chunk
    }
    this.size = size
  }

  async close(): Promise<void> {
    await this.#copy?.close()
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

import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createWriteStream, fstatSync, rmSync } from 'node:fs'
import { access, constants, realpath, rename, rm, stat } from 'node:fs/promises'
import { dirname, join, sep } from 'node:path'
import { PassThrough } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { createGzip } from 'node:zlib'
import { CachemeterError } from '../../errors.ts'
import { reasonOf } from '../../replay/import/file.ts'

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const

export function unwritable(path: string, cause: unknown): never {
  throw new CachemeterError('invalid_request', `cannot write ${path}: ${reasonOf(cause)}`, { cause })
}

/** Whether writing `path` would replace one of the inputs, under any name, or a file in a folder that is one. A number is a file descriptor. */
export async function isAmong(path: string, inputs: readonly (string | number)[], inFolders = true): Promise<boolean> {
  const target = await stat(path).catch(() => undefined)
  if (!target) return false
  for (const input of inputs) {
    const source = typeof input === 'number' ? fstatSync(input) : await stat(input).catch(() => undefined)
    if (source?.ino === target.ino && source.dev === target.dev) return true
    if (inFolders && source?.isDirectory() && (await realpath(path)).startsWith((await realpath(String(input))) + sep))
      return true
  }
  return false
}

export async function checkWritable(path: string): Promise<void> {
  await access(dirname(path), constants.W_OK).catch((cause) => unwritable(path, cause))
  const found = await stat(path).catch(() => undefined)
  if (found && !found.isFile()) unwritable(path, 'it is not a plain file')
}

/** Gives `produce` a way to add lines. The file appears whole once that has ended well, and otherwise not at all. */
export async function writeWholeFile<T>(
  path: string,
  produce: (add: (line: string) => Promise<void>) => Promise<T>,
): Promise<T> {
  const partial = join(dirname(path), `.cachemeter-${randomUUID()}.partial`)
  const abandon = (signal: NodeJS.Signals): void => {
    rmSync(partial, { force: true })
    process.kill(process.pid, signal)
  }
  for (const signal of SIGNALS) process.once(signal, abandon)
  const lines = /\.gz$/i.test(path) ? createGzip() : new PassThrough()
  // It holds prompts, so it is its owner's alone.
  const written = pipeline(lines, createWriteStream(partial, { flags: 'wx', mode: 0o600 })).catch((cause) =>
    unwritable(path, cause),
  )
  const ended = written.catch(() => {})
  try {
    const result = await produce(async (line) => {
      if (lines.destroyed) await written
      if (!lines.write(`${line}\n`)) await once(lines, 'drain').catch(() => written)
    })
    lines.end()
    await written
    await rename(partial, path).catch((cause) => unwritable(path, cause))
    return result
  } finally {
    for (const signal of SIGNALS) process.off(signal, abandon)
    lines.destroy()
    await ended
    await rm(partial, { force: true })
  }
}

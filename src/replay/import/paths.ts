import { readdir, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { STANDARD_INPUT, unreadable } from './file.ts'

export interface LogPath {
  readonly path: string
  /** Whether it was found in a folder, where a file that is no log is no fault. */
  readonly found: boolean
}

/** The files that paths name, with all that are under a folder. One that is reached twice is given once. */
export async function filesOf(paths: readonly string[]): Promise<{ files: LogPath[]; repeated: number }> {
  const files: LogPath[] = []
  const seen = new Set<string>()
  let repeated = 0
  async function add(path: string, found: boolean): Promise<void> {
    const stats = await stat(path, { bigint: true }).catch((cause: NodeJS.ErrnoException) =>
      found && cause.code === 'ENOENT' ? undefined : Promise.reject(unreadable(path, cause)),
    )
    if (!stats) return
    // Some file systems number no file.
    const identity = stats.ino === 0n ? path : `${stats.dev} ${stats.ino}`
    if (seen.has(identity)) repeated++
    else if (stats.isDirectory()) {
      seen.add(identity)
      const names = await readdir(path).catch((cause) => Promise.reject(unreadable(path, cause)))
      for (const name of names.sort()) if (!name.startsWith('.')) await add(join(path, name), true)
    } else if (stats.isFile() || !found) {
      seen.add(identity)
      files.push({ path, found })
    }
  }
  for (const path of paths) {
    if (path === STANDARD_INPUT) files.push({ path, found: false })
    else await add(path, false)
  }
  return { files, repeated }
}

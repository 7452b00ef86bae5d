import { createHash, randomUUID } from 'node:crypto'
import { copyFile, mkdir, rename, rm, symlink, writeFile } from 'node:fs/promises'
import { homedir } from 'node:os'
import { dirname, join, relative } from 'node:path'
import { expandHome, FILES, kindOf, readText } from './files.ts'

export const COMMIT = /^[0-9a-f]{40}$/

/** The folder that Hugging Face's libraries keep their cache and saved token in. */
export function hubHome(): string {
  const { HF_HOME, XDG_CACHE_HOME } = process.env
  return expandHome(HF_HOME || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'huggingface'))
}

/**
 * One model in the cache that Python's `huggingface_hub` uses: `blobs/HASH`, `snapshots/COMMIT/FILE` and
 * `refs/REVISION`. Every write is atomic, so several processes may fill it at once.
 */
export class HubCache {
  readonly folder: string

  constructor(id: string) {
    const root = process.env.HF_HUB_CACHE || process.env.HUGGINGFACE_HUB_CACHE || join(hubHome(), 'hub')
    this.folder = join(expandHome(root), `models--${id.replace('/', '--')}`)
  }

  snapshot(commit: string): string {
    return join(this.folder, 'snapshots', commit)
  }

  /** The snapshot that `revision` last named, if it holds a tokenizer. */
  async find(revision: string): Promise<string | undefined> {
    const commit = COMMIT.test(revision) ? revision : (await readText(join(this.folder, 'refs', revision)))?.trim()
    if (commit === undefined || !COMMIT.test(commit)) return undefined
    const held = await Promise.all([FILES.tokenizer, FILES.ranks].map((f) => kindOf(join(this.snapshot(commit), f))))
    return held.includes('file') ? this.snapshot(commit) : undefined
  }

  /** Puts a file into a snapshot. `hash` is the hub's: SHA-256 for a large file, else Git's SHA-1. */
  async add(commit: string, name: string, hash: string, download: () => Promise<Uint8Array>): Promise<void> {
    const pointer = join(this.snapshot(commit), name)
    if (await kindOf(pointer)) return
    // The hub hides a gated file's hash from those who may not download it; the download then says why.
    const blob = join(this.folder, 'blobs', /^[0-9a-f]+$/.test(hash) ? hash : 'unknown')
    if (!(await kindOf(blob))) {
      const bytes = await download()
      const hasher = COMMIT.test(hash) ? createHash('sha1').update(`blob ${bytes.length}\0`) : createHash('sha256')
      if (hasher.update(bytes).digest('hex') !== hash) throw new Error(`${name} does not match its checksum`)
      await place(blob, (path) => writeFile(path, bytes, { flush: true }))
    }
    // Windows allows symbolic links only in developer mode.
    await place(pointer, (path) => symlink(relative(dirname(pointer), blob), path).catch(() => copyFile(blob, path)))
  }

  async point(revision: string, commit: string): Promise<void> {
    const ref = join(this.folder, 'refs', revision)
    if (revision !== commit && (await readText(ref)) !== commit) await place(ref, (path) => writeFile(path, commit))
  }
}

async function place(path: string, write: (temporary: string) => Promise<void>): Promise<void> {
  const temporary = `${path}.${randomUUID()}.incomplete`
  await mkdir(dirname(path), { recursive: true })
  try {
    await write(temporary)
    await rename(temporary, path)
  } finally {
    await rm(temporary, { force: true })
  }
}

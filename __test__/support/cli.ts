import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'

const ROOT = fileURLToPath(new URL('../..', import.meta.url))
const MAIN = join(ROOT, 'dist/src/cli/main.js')

/** This run's build of one of the `SCRIPTS` in compile.js. */
export const compiled = (script: string) => join(process.env.TEST_BUILD, script.replace(/\.ts$/, '.js'))

/** Starts the built `cachemeter` in the project's root, for a command that keeps running. */
export function spawnCli(args, { env = {} } = {}) {
  return spawn(process.execPath, [MAIN, ...args], { cwd: ROOT, env: { ...process.env, ...env } })
}

/** Runs `cachemeter` to its end. `json` is standard output, parsed when it is asked for. */
export async function runCli(args, { input = '' as string | Uint8Array, env = {} } = {}) {
  const child = spawnCli(args, { env })
  // A command that reads no input may be gone before it is written.
  child.stdin.on('error', () => {}).end(input)
  const [stdout, stderr, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')])
  return {
    status,
    stdout,
    stderr,
    get json() {
      return JSON.parse(stdout)
    },
  }
}

/** A folder that goes when the test ends. */
export function scratchFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), 'cachemeter '))
  t.teardown(() => rmSync(folder, { recursive: true, force: true }))
  return folder
}

/** Writes text, bytes, or any other value as JSON, and gives the file's path. */
export function scratchFile(t, name, content) {
  const path = join(scratchFolder(t), name)
  writeFileSync(path, typeof content === 'string' || content instanceof Uint8Array ? content : JSON.stringify(content))
  return path
}

import { execFile } from 'node:child_process'
import { copyFileSync, existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { findProgram } from './process.ts'

/** Git ignores this folder. It keeps what the tests download between runs. */
export const CACHE = fileURLToPath(new URL('../../../.cache', import.meta.url))
const SCRIPTS = fileURLToPath(new URL('python', import.meta.url))
const ENVIRONMENT = join(CACHE, 'python')
const PYTHON = join(ENVIRONMENT, 'bin/python')

const run = promisify(execFile)
let installing: Promise<void> | undefined

async function install(): Promise<void> {
  const [wanted, installed] = [SCRIPTS, ENVIRONMENT].map((folder) => join(folder, 'requirements.txt'))
  if (existsSync(installed) && readFileSync(installed).equals(readFileSync(wanted))) return
  await run(findProgram('python3'), ['-m', 'venv', '--clear', ENVIRONMENT])
  await run(PYTHON, ['-m', 'pip', 'install', '--quiet', '--requirement', wanted])
  copyFileSync(wanted, installed)
}

/** Runs a script of `python/` with the packages of its `requirements.txt`, and gives what it printed. */
export async function runPython(script: string, args: readonly string[]): Promise<string> {
  installing ??= install()
  await installing
  const env = { ...process.env, HF_HUB_DISABLE_TELEMETRY: '1' }
  return (await run(PYTHON, [join(SCRIPTS, script), ...args], { env })).stdout
}

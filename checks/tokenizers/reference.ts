import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'

/** Runs a job through reference.py, with the interpreter that `PYTHON` names. */
export function askPython<Answer>(job: { kind: string } & Record<string, unknown>): Answer[] {
  const output = execFileSync(
    process.env.PYTHON ?? 'python3',
    [fileURLToPath(new URL('reference.py', import.meta.url))],
    {
      input: JSON.stringify(job),
      encoding: 'utf8',
      maxBuffer: Number.POSITIVE_INFINITY,
      env: { ...process.env, PYTHONUTF8: '1', TRANSFORMERS_VERBOSITY: 'error', TRANSFORMERS_NO_ADVISORY_WARNINGS: '1' },
    },
  )
  return output
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line))
}

export function usage(text: string): never {
  console.error(`Usage: ${text}`)
  process.exit(2)
}

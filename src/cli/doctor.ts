import { Command } from 'commander'
import type { Check } from '../gateway/diagnosis.ts'
import type { EngineReport } from '../gateway/doctor.ts'
import { addEngineFlags, type EngineFlags, readEngineSettings } from './flags/engine.ts'
import { EXIT_FAILED_CHECK, print, printable, printError, printJson } from './print/output.ts'

/** For a check that passes, and for one that fails. */
const TITLES: Record<Check['name'], readonly [string, string]> = {
  answers: ['It answers', 'It does not answer'],
  cache: ['Its cache works', 'Its cache misses'],
  counts: ['Cached tokens are counted', 'Cached tokens are not counted'],
  isolation: ['Tenants are isolated', 'Tenants share a cache'],
  tokens: ['Token counts agree', 'Token counts differ'],
  blocks: ['Block sizes differ', 'Block sizes differ'],
}

export function command(): Command {
  const doctor = new Command('doctor')
    .summary('check that an engine can be billed exactly')
    .description(
      'Sends a few real calls to each engine. Checks that it caches prefixes, reports cached tokens, keeps tenants apart, and counts tokens as we do.',
    )
  return addEngineFlags(doctor, 'a JSON file of settings')
    .option('--json', 'print one JSON document')
    .addHelpText('after', '\nExample:\n  cachemeter doctor --upstream http://127.0.0.1:8000/v1')
    .action(run)
}

async function run(flags: EngineFlags & { json?: boolean }): Promise<void> {
  const { models, upstream } = await readEngineSettings(flags)
  const { examine } = await import('../gateway/doctor.ts')
  const warn = (fields: object, message: string): void => printError(`${message} ${JSON.stringify(fields)}`)
  const engines = await examine({ models, upstream }, { debug() {}, info() {}, warn, error: warn })
  const ok = engines.every((engine) => engine.ok)
  if (!ok) process.exitCode = EXIT_FAILED_CHECK
  if (flags.json) printJson({ ok, engines })
  else print(engines.map(describe).join('\n\n'))
}

function describe({ url, model, kind, version, checks }: EngineReport): string {
  const lines = checks.flatMap(({ name, ok, found, fix, advice }) => [
    `  ${advice ? 'note' : ok ? 'ok  ' : 'FAIL'}  ${TITLES[name][ok ? 0 : 1]}: ${found}.`,
    ...((fix ?? advice) ? [`        ${fix ?? advice}`] : []),
  ])
  return [`${model} at ${url} (${kind ? `${kind} ${version ?? ''}`.trim() : 'an unknown engine'})`, ...lines]
    .map(printable)
    .join('\n')
}

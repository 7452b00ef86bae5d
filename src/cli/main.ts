#!/usr/bin/env node
import { createRequire } from 'node:module'
import { Command, CommanderError } from 'commander'
import { CachemeterError } from '../errors.ts'
import { EXIT_BAD_INPUT, printError } from './print/output.ts'

/** Each command is loaded only to run it or to list it, so that `count` does not wait for a server's code. */
const COMMANDS: Record<string, () => Promise<{ command: () => Command }>> = {
  replay: () => import('./replay.ts'),
  explain: () => import('./explain.ts'),
  estimate: () => import('./estimate.ts'),
  count: () => import('./count.ts'),
  record: () => import('./record.ts'),
  bench: () => import('./bench.ts'),
  serve: () => import('./serve.ts'),
  connect: () => import('./connect.ts'),
  doctor: () => import('./doctor.ts'),
  keys: () => import('./keys.ts'),
  tenants: () => import('./tenants.ts'),
  credits: () => import('./credits.ts'),
  refund: () => import('./refund.ts'),
  statement: () => import('./statement.ts'),
  audit: () => import('./audit.ts'),
  usage: () => import('./usage.ts'),
}

const { version } = createRequire(import.meta.url)('cachemeter/package.json') as { version: string }
const program = new Command('cachemeter')
  .description('The prompt-cache meter for LLM gateways.')
  .version(version)
  .showHelpAfterError('Add --help to see the options.')
  .exitOverride()

function inherit(child: Command, parent: Command): Command {
  child.copyInheritedSettings(parent)
  for (const grandchild of child.commands) inherit(grandchild, child)
  return child
}

const named = process.argv[2] ?? ''
for (const [name, load] of Object.entries(COMMANDS)) {
  if (name === named || !Object.hasOwn(COMMANDS, named)) program.addCommand(inherit((await load()).command(), program))
}

// A reader that has had enough, such as `head`, is no failure.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code === 'EPIPE') process.exit()
  throw error
})

try {
  await program.parseAsync()
} catch (error) {
  if (error instanceof CachemeterError) printError(error.message)
  else if (!(error instanceof CommanderError)) throw error
  process.exitCode = error instanceof CommanderError && error.exitCode === 0 ? 0 : EXIT_BAD_INPUT
}

// The examples for applications, in a project of their own. Its frameworks are too heavy for this one's dependencies.
import { execFile } from 'node:child_process'
import { cpSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import test from 'ava'
import { examplePath } from '../examples/support.ts'
import { startProvider } from '../providers/provider.ts'
import { startService, tempFolder, waitUntil } from './support/process.ts'

const ROOT = fileURLToPath(new URL('../..', import.meta.url))
const PACKAGES = ['next@16', 'react@19', 'react-dom@19', 'express@5', 'esbuild@0', 'openai@6']
const BILL = /gpt-5-mini: 2048 of 3000 tokens cached, \$0\.0003692;/

const project = tempFolder('frameworks')
const env = { NEXT_TELEMETRY_DISABLED: '1', OPENAI_API_KEY: 'key', PORT: '0' }
const run = (program, args) => promisify(execFile)(program, args, { cwd: project, env: { ...process.env, ...env } })
const bin = (name) => join(project, 'node_modules/.bin', name)

test.before(async () => {
  writeFileSync(join(project, 'package.json'), '{ "private": true, "type": "module" }')
  await run('npm', ['install', '--no-audit', '--no-fund', '--prefer-offline', ...PACKAGES])
  // A copy, as an install leaves it. Bundlers treat a linked package as the project's own code.
  const installed = join(project, 'node_modules/cachemeter')
  for (const name of ['package.json', 'dist', 'native'])
    cpSync(join(ROOT, name), join(installed, name), { recursive: true, dereference: true })
  symlinkSync(join(ROOT, 'node_modules'), join(installed, 'node_modules'))
  cpSync(examplePath('express.js'), join(project, 'express.js'))
  cpSync(examplePath('nextjs'), project, { recursive: true })
})

/** Starts a server, asks it a question, and gives what it prints once that matches. */
async function ask(t, args, expected = BILL) {
  const provider = await startProvider(t)
  const urlIn = (output) => /http:\/\/127\.0\.0\.1:\d+/.exec(output)?.[0]
  const service = await startService({
    program: process.execPath,
    args,
    cwd: project,
    env: { ...env, OPENAI_BASE_URL: `${provider.url}/v1` },
    ready: (output) => urlIn(output) !== undefined,
  })
  t.teardown(() => service.stop())
  const init = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{"question":"Who pays?"}' }
  t.like(await (await fetch(`${urlIn(service.output)}/api/ask`, init)).json(), { answer: 'Grüße aus Köln' })
  await waitUntil('its line', () => expected.test(service.output))
}

const bundle = (out, ...flags) =>
  run(bin('esbuild'), ['express.js', '--bundle', '--platform=node', `--outfile=${out}`, ...flags])

test.serial('Express', (t) => ask(t, ['express.js']))

test.serial('a CommonJS bundle by esbuild that leaves cachemeter external', async (t) => {
  await bundle('external.cjs', '--external:cachemeter')
  await ask(t, ['external.cjs'])
})

test.serial('a bundle that holds cachemeter still answers, and says what to do', async (t) => {
  await bundle('whole.cjs')
  await ask(t, ['whole.cjs'], /keep cachemeter external/)
})

test.serial('Next.js', async (t) => {
  await run(bin('next'), ['build'])
  await ask(t, [bin('next'), 'start', '--hostname', '127.0.0.1', '--port', '0'])
})

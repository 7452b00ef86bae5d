// What must work in every kind of install.
import { join } from 'node:path'
import test from 'ava'
import { ROOT } from '../../../scripts/release/project.ts'
import { startService } from '../../services/support/process.ts'
import { startEngine } from '../../support/engine.ts'
import { ask, handbook } from '../../support/requests.ts'
import type { Project } from './project.ts'

/** Declares the tests of an install, as run by one Node. They follow the serial test that installs it. */
export function testUses(name: string, project: Project, node = process.execPath): void {
  const json = async (...args) => JSON.parse(await project.run(node, ...args))
  const command = () => join(project.installed, project.json('node_modules/cachemeter/package.json').bin.cachemeter)

  test.serial(`${name}: import and require give the same working entries`, async (t) => {
    for (const script of ['import.mjs', 'require.cjs']) {
      t.deepEqual(await json(script), { cached: [0, 3136], health: 'ok', oneCopy: true }, script)
    }
  })

  test.serial(`${name}: replay and bench`, async (t) => {
    t.regex(await project.run(node, command(), 'replay', 'log.jsonl'), /\$\d/)
    const { cold, followUp } = await json(command(), 'bench', '--requests', '10', '--json')
    t.true(cold.requests > 0 && followUp.requests > 0)
  })

  test.serial(`${name}: serve bills a miss and a hit to its SQLite ledger`, async (t) => {
    const engine = await startEngine()
    t.teardown(() => engine.close())
    const service = await startService({
      program: node,
      args: [command(), 'serve', '--upstream', engine.url, '--port', '0', '--ledger', `${Date.now()}.db`],
      cwd: project.folder,
      env: project.env,
      ready: (output) => output.includes('"listening"') && /cm_\w+\n/.test(output),
      timeoutMs: 120_000,
    })
    t.teardown(() => service.stop())
    const [[, url], [key]] = [/"url":"([^"]+)"/.exec(service.output), /cm_\w+/.exec(service.output)]
    const headers = { authorization: `Bearer ${key}` }
    for (const question of ['Who pays for a taxi?', 'Who pays for a hotel?']) {
      const body = JSON.stringify(ask(handbook(4000), question))
      await (await fetch(`${url}/v1/chat/completions`, { method: 'POST', headers, body })).text()
    }
    const [hit, miss] = (await (await fetch(`${url}/v1/usage`, { headers })).json()).data
    t.deepEqual([miss.tokens.cacheRead, hit.tokens.cacheRead > 0], [0, true])
    t.regex(await (await fetch(`${url}/dashboard`)).text(), /<form/)
  })

  test.serial(`${name}: worker threads each have a meter, and one can be ended in mid-job`, async (t) => {
    const { together, endedBusy, afterwards } = await json('workers.mjs')
    t.deepEqual(together, Array(4).fill([0, 3136]))
    t.deepEqual(endedBusy, [true, true, true, true])
    t.deepEqual(afterwards, [0, 3136])
  })
}

/** With `skipLibCheck` off, so that a type which our declarations name and a user does not have is an error. */
export function testTypes(name: string, project: Project): void {
  test.serial(`${name}: a strict consumer type-checks, as ESM and as CommonJS`, async (t) => {
    const tsc = join(ROOT, 'node_modules/typescript/bin/tsc')
    const { version } = (await import('@types/node/package.json', { with: { type: 'json' } })).default
    await project.npm('install', '--ignore-scripts', '--save-dev', `@types/node@${version}`)
    await t.notThrowsAsync(project.node(tsc, '--project', '.'))
  })
}

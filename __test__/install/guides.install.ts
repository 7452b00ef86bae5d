import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'ava'
import { createMeter } from '../../index.ts'
import { ROOT } from '../../scripts/release/project.ts'
import { freePort } from '../services/support/process.ts'
import { startEngine } from '../support/engine.ts'
import { followGuide, shows } from './support/guide.ts'
import { Project } from './support/project.ts'

const GUIDES = join(ROOT, 'docs/guides')
const project = new Project()

/** It caches blocks of 16 tokens for each salt, and reports them as vLLM does. */
async function startCachingEngine(t) {
  const cache = await createMeter({ models: { '*': { cache: { blockTokens: 16, minTokens: 16 } } } })
  const engine = await startEngine({
    models: ['kimi-k3'],
    async script({ body: { model, messages, tools, cache_salt: tenant } }) {
      const body = { model, messages, tools }
      const { usage } = await cache.record({ endpoint: 'chat', tenant, body, usage: { completion_tokens: 6 } })
      return { content: 'Ask your manager first.', usage }
    },
  })
  t.teardown(() => Promise.all([engine.close(), cache.close()]))
  return engine
}

test.before(async () => {
  await project.installTarballs()
  // With a random secret, a tenant's tag would have another length in tokens on each run.
  project.env.CACHEMETER_SECRET = 'a secret for the guides, of 32 characters or more'
})

for (const name of readdirSync(GUIDES)) {
  test.serial(`${name}: its commands work, and print what it shows`, async (t) => {
    const engine = await startCachingEngine(t)
    const port = String(await freePort())
    const markdown = readFileSync(join(GUIDES, name), 'utf8')
      .replace(/\b(8787|3000)\b/g, port)
      .replaceAll('http://127.0.0.1:8000/v1', engine.url)
      .replaceAll('/path/to/clone/', `'${ROOT}'`)
    const steps = (await followGuide(markdown, project)).filter(({ shown }) => shown !== undefined)
    t.true(steps.length >= 3)
    for (const { commands, shown, printed } of steps) t.true(shows(shown, printed), `${commands}\n${printed}`)
  })
}

import { execFile } from 'node:child_process'
import { mkdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import test from 'ava'
import { meterOptionsOf, readConfig } from '../../src/cli/config.ts'
import { compiled, scratchFile } from '../support/cli.ts'

const SCHEMA = JSON.parse(readFileSync('config.schema.json', 'utf8'))

test('config.schema.json is what scripts/config-schema.ts prints', async (t) => {
  const { stdout } = await promisify(execFile)(process.execPath, [compiled('scripts/config-schema.ts')])
  t.deepEqual(SCHEMA, JSON.parse(stdout))
})

test('the manual names every setting', (t) => {
  const spans = readFileSync('docs/reference/configuration.md', 'utf8').match(/`[^`\n]+`/g)
  const named = new Set(spans.flatMap((span) => span.slice(1, -1).split('.')))
  const names = new Set<string>()
  JSON.stringify(SCHEMA, (key, value) => {
    if (key === 'properties') for (const name of Object.keys(value)) names.add(name)
    return value
  })
  t.deepEqual(
    [...names].filter((name) => !named.has(name)),
    [],
  )
})

test("paths are relative to the file, and a command's meter gets no upstream or store", async (t) => {
  const upstream = { urls: ['http://127.0.0.1:8000/v1'] }
  const models = {
    a: { tokenizer: './vocabulary', chatTemplate: 'a.jinja', upstream },
    b: { tokenizer: 'models/mistyped', chatTemplate: '{{ messages }}' },
    c: { tokenizer: 'org/name' },
    d: { tokenizer: { ranks: 'd.tiktoken', pattern: '.' } },
  }
  const saved = `\ufeff${JSON.stringify({ $schema: 'x', models, ledger: 'usage.db', store: 'redis://cache' }, null, 2)}`
  const file = scratchFile(t, 'settings.json', saved.replaceAll('\n', '\r\n'))
  const beside = (path) => join(dirname(file), path)
  mkdirSync(beside('models'))
  const config = await readConfig(file)
  t.like(config, { ledger: beside('usage.db'), store: 'redis://cache', models: { a: { upstream } } })
  t.deepEqual(meterOptionsOf(config), {
    models: {
      a: { tokenizer: beside('vocabulary'), chatTemplate: beside('a.jinja') },
      b: { tokenizer: beside('models/mistyped'), chatTemplate: '{{ messages }}' },
      c: { tokenizer: 'org/name' },
      d: { tokenizer: { ranks: beside('d.tiktoken'), pattern: '.' } },
    },
    maxMemoryBytes: undefined,
    maxThreads: undefined,
  })
})

test('a file that cannot be used is refused with the cause', async (t) => {
  const refuses = (content, message) =>
    t.throwsAsync(readConfig(scratchFile(t, 'c.json', content)), { code: 'invalid_config', message })
  await refuses({ models: { a: { prize: 1 } } }, /c\.json: models\.a\.prize is not a known setting/)
  await refuses({ port: '80' }, /port must be a whole number/)
  await refuses({ upstream: { urls: ['http://user:secret@engine/v1'] } }, /no password/)
  await refuses('{"port": 1,}', /not valid JSON/)
  await refuses(Buffer.from('\ufeff{}', 'utf16le'), /not UTF-8/)
  await t.throwsAsync(readConfig('no-such.json'), { message: 'no-such.json: there is no such file' })
})

import { readdirSync, readFileSync, symlinkSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { gzipSync } from 'node:zlib'
import test from 'ava'
import { runCli, scratchFile } from '../support/cli.ts'
import { chat, clock, history, jsonLines, RULES, reply, times, user } from './logs.ts'

const HEALTHY = times(3, (turn) => chat(RULES, history(turn)))
const dated = (second) =>
  chat(`\u001b[2J\u202e${clock(second)}\n${RULES}`, [user('Go.')], { model: 'gpt-4o\u001b]0;x\u0007' })
const CONTROLS = /[^\P{Cc}\n]|\u202e/u

test('the sample log shows a saving and its findings', async (t) => {
  const { status, stdout } = await runCli(['replay', 'examples/sample-log.jsonl', '--fail-under', '0.3'])
  t.is(status, 0)
  for (const pattern of [/The cache saves \$/, /timestamp at messages\[0\]\.content/, /tools_reordered at tools\[0\]/])
    t.regex(stdout, pattern)
})

test('gzip on standard input is read twice, with flags over the settings file', async (t) => {
  const config = scratchFile(t, 'config.json', {
    models: { 'gpt-4o': { price: { input: 9, output: 9 }, cache: 'none' } },
  })
  const flags = [
    '--config',
    config,
    '--input-price',
    '2',
    '--output-price',
    '8',
    '--cache',
    'automatic',
    '--block-tokens',
    '100',
    '--ttl',
    '1h',
  ]
  const input = gzipSync(jsonLines([chat(RULES, [...history(2), reply('Bye.')])]))
  const { status, json } = await runCli(['replay', '--turns', '--json', '--fail-under', '90%', ...flags], { input })
  t.is(status, 1)
  t.like(json, { summary: { requests: 3, cacheWrite: 0 }, findings: [] })
  t.is(json.models[0].policy, 'automatic, blocks of 100, 1h')
  t.is(Number(json.summary.costWithoutCache), (json.summary.input * 2) / 1e6)
  t.is(json.comparisons[0].setups.find(({ policy }) => policy === 'automatic').cost, json.summary.cost)
})

test('bad lines are named, the rest is metered, and the status is 2', async (t) => {
  const log = scratchFile(
    t,
    'log.jsonl',
    `${jsonLines([HEALTHY[0], { model: 'm', messages: [{ role: 'nobody' }] }])}{"cut\n${jsonLines([HEALTHY[1]])}`,
  )
  const { status, json, stderr } = await runCli(['replay', log, '--json'])
  t.like({ status, json }, { status: 2, json: { summary: { requests: 2 }, badLines: { count: 2 } } })
  t.regex(stderr, /line 2: messages\[0\]\.role is not a role.*\n.*line 3: the JSON ends before/)
})

test('prompt text stays text in the terminal', async (t) => {
  const log = scratchFile(t, 'log.jsonl', jsonLines([dated(1), dated(2)]))
  for (const { stdout } of await Promise.all([runCli(['replay', log]), runCli(['explain', log])])) {
    t.regex(stdout, /timestamp at messages\[0\]\.content, offset 23/)
    t.notRegex(stdout, CONTROLS)
  }
})

test('the page never takes the place of a log', async (t) => {
  const log = scratchFile(t, 'log', jsonLines(HEALTHY))
  const { status, stderr } = await runCli(['replay', log, '--html', log])
  t.is(status, 2)
  t.regex(stderr, /not of a log/)
  t.is(readFileSync(log, 'utf8'), jsonLines(HEALTHY))
})

test('--write-fixed gives a log that passes the checks that the first one fails', async (t) => {
  const log = scratchFile(t, 'log.jsonl', jsonLines(times(6, (n) => chat(`${clock(n)}\n${RULES}`, [user('Go.')]))))
  const fixed = join(dirname(log), 'fixed.jsonl.gz')
  const broken = await runCli(['replay', log, '--json', '--fail-on-findings', '--write-fixed', fixed])
  t.like(broken, { status: 1, stderr: 'cachemeter: 1 finding to act on\n' })
  const repaired = await runCli(['replay', fixed, '--json', '--fail-on-findings', '--fail-under', '75'])
  t.like(repaired, { status: 0, json: { summary: { cost: broken.json.fixes[1].cost } } })
})

test('--write-fixed never replaces its input, and leaves nothing behind when it fails', async (t) => {
  const log = scratchFile(t, 'log.jsonl', jsonLines(HEALTHY))
  const [alias, missing, fixed] = ['alias', 'missing', 'fixed'].map((name) => join(dirname(log), `${name}.jsonl`))
  symlinkSync(log, alias)
  for (const [input, output] of [
    [alias, log],
    [dirname(log), log],
    [missing, fixed],
  ]) {
    t.is((await runCli(['replay', input, '--write-fixed', output])).status, 2)
  }
  t.is(readFileSync(log, 'utf8'), jsonLines(HEALTHY))
  t.deepEqual(readdirSync(dirname(log)).sort(), ['alias.jsonl', 'log.jsonl'])
})

test('explain reads two files, and names the one at fault', async (t) => {
  const [first, second] = HEALTHY.map((body) => scratchFile(t, 'request.json', JSON.stringify(body, null, 2)))
  const [late, broken] = await Promise.all([
    runCli(['explain', first, second, '--gap', '1h', '--json']),
    runCli(['explain', first, scratchFile(t, 'second.json', { model: 'm', messages: [] })]),
  ])
  t.like(late, { status: 0, json: { cause: 'expired' } })
  t.is(broken.status, 2)
  t.regex(broken.stderr, /second\.json line 1: messages must be/)
})

test('count takes a text or a request', async (t) => {
  const request = JSON.stringify({ messages: [user('hello world')] })
  const [text, counted] = await Promise.all([
    runCli(['count', '--ids'], { input: '\ufeffhello world' }),
    runCli(['count', '--json'], { input: request }),
  ])
  t.is(text.stdout, '24912 2375\n')
  t.like(counted.json, { kind: 'request', estimated: true })
  t.true(counted.json.count > 2 && counted.json.count <= 6)
})

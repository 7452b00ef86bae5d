import test from 'ava'
import fc from 'fast-check'
import { createMeter, loadListPrices } from '../../index.ts'
import { addAmounts } from '../../src/billing/money.ts'
import { Picker } from '../../src/replay/import/picker.ts'
import { replay } from '../../src/replay/replay.ts'
import { cases } from '../support/cases.ts'
import { scratchFile } from '../support/cli.ts'
import { CLAUDE, chat, clock, jsonLines, leftOutOf, replayLines, replyLine, times, user } from './logs.ts'

const FIELDS = {
  a: true,
  b: 'size',
  c: { a: true, 1: true, c: { b: 'size' } },
  t: 'time',
  ['__proto__']: true,
} as const

function picked(value, fields) {
  if (fields === 'size') return value === null ? null : Buffer.byteLength(JSON.stringify(value))
  if (fields === 'time' && !Array.isArray(value))
    return typeof value === 'string' && /^2.*T.*Z$/.test(value) ? Date.parse(value) : value
  if (fields === true || typeof value !== 'object' || value === null) return value
  if (Array.isArray(value)) return value.map((item) => picked(item, fields))
  const members = Object.entries(value).filter(([key]) => Object.hasOwn(fields, key))
  return Object.fromEntries(members.map(([key, inner]) => [key, picked(inner, fields[key])]))
}

test('picked fields are those that JSON.parse gives', async (t) => {
  const time = fc
    .date({ min: new Date(1e12), max: new Date(2e12), noInvalidDate: true })
    .map((date) => date.toISOString())
  const leaf = fc.oneof(fc.jsonValue({ maxDepth: 1 }), fc.string({ unit: 'binary' }), time)
  const key = fc.constantFrom('a', 'b', 'c', 't', 'x', '1', '__proto__')
  const { object } = fc.letrec((tie) => ({
    object: fc.array(fc.tuple(key, tie('value')), { maxLength: 5 }).map(Object.fromEntries),
    value: fc.oneof({ maxDepth: 3 }, leaf, tie('object'), fc.array(tie('object'), { maxLength: 2 })),
  }))
  const picker = new Picker({ fields: FIELDS })
  await fc.assert(
    fc.asyncProperty(fc.array(object), async (all) => {
      // A key with an escape leaves its line to the plain parser.
      const records = all.filter((record) => !/\\.[^"]*":/.test(JSON.stringify(record)))
      const found = []
      const batch = await picker.pick(Buffer.from(jsonLines([...records, ...records])))
      picker.forEach(batch, ({ record }) => void found.push(JSON.stringify(record)))
      const expected = records.map((record) => JSON.stringify(picked(JSON.parse(JSON.stringify(record)), FIELDS)))
      t.deepEqual(found, [...expected, ...expected])
    }),
    { seed: 5, numRuns: cases(200) },
  )
})

test('a log gives one report whether it is picked or parsed, across blocks and with lines longer than one', async (t) => {
  const filler = (length) => ({ type: 'user', sessionId: 's', message: { content: 'é"\n'.repeat(length) } })
  const transcript = times(600, (n) => [
    replyLine(
      n,
      { cache_creation_input_tokens: n, output_tokens: 1 },
      {
        cwd: '/a',
        sessionId: `s${n % 7}`,
        message: { stop_reason: null, content: [{ text: 'ü'.repeat(n === 300 ? 1_200_000 : n) }] },
      },
    ),
    filler(n % 200 === 5 ? 400_000 : n),
  ]).flat()
  const own = times(600, (n) => ({
    time: clock(n),
    model: 'gpt-4o',
    session: `\ud83d${n % 3}`,
    usage: { prompt_tokens: n + 1 },
    pad: 'x'.repeat(4000),
  }))
  for (const lines of [transcript, [...own, { time: clock(700), request: chat('Be brief.', [user('Go.')]) }]]) {
    const by = ['session', 'project'] as const
    const fast = await replayLines(t, lines, { by })
    const plain = await replay([scratchFile(t, 'log.json', lines)], { by })
    t.true(fast.summary.requests >= 600)
    t.deepEqual([fast.groups, leftOutOf(fast), fast.badLines], [plain.groups, leftOutOf(plain), plain.badLines])
  }
})

test('a line after the first block keeps its number, and an object over many lines is still read', async (t) => {
  const lines = jsonLines(times(9000, (n) => replyLine(n)))
  const file = scratchFile(t, 'log.jsonl', `${lines}{"usage": nope}\n${JSON.stringify(replyLine(9001), null, 2)}\n`)
  t.like(await replay([file]), { summary: { requests: 9001 }, badLines: { count: 1, first: [{ line: 9001 }] } })
})

test('adding up before pricing gives the sum of the receipts', async (t) => {
  const meter = await createMeter({ termsFor: (await loadListPrices()).termsFor })
  t.teardown(() => meter.close())
  const call = fc.record({
    model: fc.constantFrom('claude-sonnet-4-5', CLAUDE, 'gpt-5.4', 'deepseek-chat'),
    time: fc.integer({ min: 0, max: 400 }).map((step) => Date.UTC(2026, 2, 12) + step * 1_000_000),
    session: fc.constantFrom('a', 'b', undefined),
    counts: fc.array(fc.nat(120_000), { minLength: 5, maxLength: 5 }),
    service_tier: fc.constantFrom('standard', 'standard', 'batch'),
    searches: fc.constantFrom(0, 0, 0, 2),
  })
  const lines = fc
    .sample(call, { seed: 3, numRuns: 400 })
    .map(({ counts: [fresh, read, minutes, hour, output], service_tier, searches, ...line }) => ({
      ...line,
      usage: {
        ...{ input_tokens: fresh + 1, cache_read_input_tokens: read, output_tokens: output, service_tier },
        cache_creation: { ephemeral_5m_input_tokens: minutes, ephemeral_1h_input_tokens: hour },
        server_tool_use: { web_search_requests: searches },
      },
    }))
  let total = '0'
  for (const { model, time, usage } of lines) {
    const body = { model, messages: [user('Go.')] }
    total = addAmounts(total, (await meter.record({ endpoint: 'chat', body, tenant: 't', at: time, usage })).cost.total)
  }
  t.is((await replayLines(t, lines)).summary.cost, total)
})

import { setTimeout } from 'node:timers/promises'
import { gzipSync } from 'node:zlib'
import test from 'ava'
import fc from 'fast-check'
import { inferEndpoint } from '../../src/protocols/infer-endpoint.ts'
import { readRequest } from '../../src/protocols/read.ts'
import { readEntry } from '../../src/replay/import/entry.ts'
import { readLog } from '../../src/replay/import/read.ts'
import { RecordSplitter } from '../../src/replay/import/records.ts'
import { scratchFile } from '../support/cli.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'
import { chat, jsonLines, reply, tool, user } from './logs.ts'

const [A, B, C] = ['a "quoted" \\', 'b } {', 'c 😀'].map((text) => chat('Be brief.', [user(text)]))
const CALL = {
  role: 'assistant',
  tool_calls: [{ id: 'c', type: 'function', function: { name: 'f', arguments: '{}' } }],
}
const AGENT = chat('Be brief.', [
  user('Go.'),
  CALL,
  { role: 'tool', tool_call_id: 'c', content: 'Done.' },
  reply('Done.'),
  user('Again.'),
])

async function read(t, content, name = 'log.jsonl', options = {}) {
  const items = []
  for await (const item of readLog(scratchFile(t, name, content), options)) items.push(item)
  return items
}

const gist = (items) => items.map((item) => (item.problem ? item.line : item.body.value))

test('a log reads the same however it was saved', async (t) => {
  const lines = jsonLines([A, B, C])
  const forms = [
    lines.trimEnd(),
    `\ufeff${lines.replaceAll('\n', '\r\n\r\n')}`,
    `${jsonLines([A])}\ufeff${jsonLines([B, C])}`,
    JSON.stringify([A, B, C]),
    `\ufeff${JSON.stringify([A, B, C], null, '\t')}`,
    [A, B, C].map((body) => JSON.stringify(body, null, 2)).join('\n'),
    gzipSync(lines),
    Buffer.concat([gzipSync(jsonLines([A])), gzipSync(jsonLines([B, C]))]),
  ]
  for (const content of forms)
    for (const name of ['log.jsonl', 'log.json']) t.deepEqual(gist(await read(t, content, name)), [A, B, C])
})

test('a bad line is named, and takes no other with it', async (t) => {
  const line = JSON.stringify(B)
  const bad = [
    'not json',
    '[1, 2]',
    '{"model": nope}',
    ...[1, 9, 12, line.indexOf('[') + 1, line.length - 1].map((end) =>
      line.slice(0, end + 1 - +(end === line.length - 1)),
    ),
  ]
  for (const text of bad)
    t.deepEqual(gist(await read(t, `${jsonLines([A])}${text}\n${jsonLines([C])}`)), [A, 2, C], text)
  const pretty = JSON.stringify([A, B, C], null, 2).replace('{"', '{').replace('b } {"', 'b')
  t.deepEqual(gist(await read(t, pretty, 'log.json')), [A, 15, C])
})

test('a file that cannot be read whole says why', async (t) => {
  t.regex((await read(t, Buffer.from(`\ufeff${jsonLines([A])}`, 'utf16le')))[0].problem, /UTF-16/)
  t.regex((await read(t, gzipSync(jsonLines([A, B])).subarray(0, -12))).find((item) => item.problem).problem, /gzip/)
  t.regex((await read(t, `[${JSON.stringify(A)}`)).at(-1).problem, /array/)
  const huge = await read(t, `{"input":"${'x'.repeat(33 << 20)}"}\n${jsonLines([A])}`)
  t.deepEqual(gist(huge), [1, A])
  t.regex(huge[0].problem, /32 MiB/)
})

test('where the chunks of a file end makes no difference', (t) => {
  const objects = fc.array(fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 2 }), { maxKeys: 3 }), { maxLength: 4 })
  fc.assert(
    fc.property(objects, fc.nat(2), fc.integer({ min: 1, max: 9 }), (values, indent, size) => {
      const texts = values.map((value) => JSON.stringify(value, null, indent))
      const bytes = Buffer.from(texts.join('\n'))
      const splitter = new RecordSplitter(true)
      const records = []
      for (let at = 0; at < bytes.length; at += size) records.push(...splitter.push(bytes.subarray(at, at + size)))
      t.deepEqual(
        [...records, ...splitter.end()].map((record) => String(record.bytes)),
        texts,
      )
    }),
    { seed: 2, numRuns: 300 },
  )
})

// Logs are kept for years: each of these lines must read as it does here in every later release.
test('every form of line', (t) => {
  const body = '{"model":"m","messages":[{"role":"user","content":"Hi"}]}'
  const lines = [
    [body, { endpoint: 'chat', usage: undefined, time: undefined, tenant: undefined }],
    [
      `{"endpoint":"messages","request":${body},"usage":{"input_tokens":3},"time":"2026-07-18T14:32:05.250Z","tenant":"acme"}`,
      { endpoint: 'messages', usage: { input_tokens: 3 }, time: 1_784_385_125_250, tenant: 'acme' },
    ],
    [
      `{"request":${body},"usage":null,"time":null,"tenant":7,"from_a_later_release":[]}`,
      { usage: undefined, tenant: '7' },
    ],
    [
      `{"endpoint":"https://example.com/v1/messages?beta=true","request":${JSON.stringify(body)}}`,
      { endpoint: 'messages' },
    ],
    [`{"custom_id":"1","method":"POST","url":"/v1/chat/completions","body":${body}}`, { endpoint: 'chat' }],
    [`{"custom_id":"1","params":${body}}`, { endpoint: 'messages' }],
  ]
  for (const [line, expected] of lines) {
    t.like(readEntry(line), expected)
    t.deepEqual(readEntry(line).body.value, JSON.parse(body))
  }
  t.throws(() => readEntry(`{"custom_id":"1","url":"/v1/embeddings","body":{"input":"a"}}`), {
    message: /^url must be/,
  })
})

test('times', (t) => {
  const timeOf = (time) => readEntry({ request: A, time }).time
  const same = [
    1_784_385_125,
    '1784385125',
    1_784_385_125_000,
    '2026-07-18 14:32:05',
    '2026-07-18T16:32:05+02:00',
    '2026-07-18 09:32:05.000000-05',
  ]
  for (const time of same) t.is(timeOf(time), 1_784_385_125_000, String(time))
  t.is(timeOf(600_000), 600_000)
  for (const time of ['01/02/2026', '', 1.7e15, -1, true]) t.throws(() => timeOf(time), { message: /^time is/ })
})

test('digits and key order survive a wrapper and its turns', async (t) => {
  const input = '{"2":7960607143101464577,"1":0}'
  const messages = `[{"role":"user","content":"Go."},{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f","input":${input}}]},{"role":"user","content":"So?"}]`
  const [, last] = await read(t, `{"request":{"messages":${messages}},"usage":{}}`, 'log.jsonl', {
    turns: true,
    model: 'm',
  })
  t.is(readRequest(last.endpoint, last.body).messages[1].arguments, input)
})

test('the endpoint is inferred, and turns are found on each', async (t) => {
  for (const endpoint of ENDPOINTS) {
    for (const body of [A, AGENT, { ...A, tools: [tool('t')] }])
      t.is(inferEndpoint(moveTo(endpoint, body).body), endpoint)
    const turns = await read(t, { request: moveTo(endpoint, AGENT).body, usage: {}, time: 5 }, 'log.json', {
      turns: true,
    })
    t.deepEqual(
      turns.map(({ body, usage, time }) => [readRequest(endpoint, body).messages.length, usage, time]),
      [
        [1, undefined, 5],
        [3, undefined, undefined],
        [5, {}, undefined],
      ],
    )
  }
})

test("without usage, what follows the model's last turn was never sent", async (t) => {
  t.is((await read(t, AGENT, 'log.json', { turns: true })).length, 2)
  t.is((await read(t, chat('Be brief.', [user('Go.')]), 'log.json', { turns: true })).length, 1)
})

test('a gzip file that was cut off gives all the lines before the cut, to a slow reader too', async (t) => {
  const lines = jsonLines(Array.from({ length: 600 }, () => chat('Be brief. '.repeat(100), [user('Go.')])))
  const items = []
  for await (const item of readLog(scratchFile(t, 'log.gz', gzipSync(lines).subarray(0, -4)))) {
    if (items.push(item) % 100 === 1) await setTimeout(10)
  }
  t.is(items.filter((item) => item.body).length, 600)
  t.regex(items.at(-1).problem, /gzip data is damaged/)
})

import { hash } from 'node:crypto'
import { join } from 'node:path'
import test from 'ava'
import { readLog } from '../../src/replay/import/read.ts'
import { replay } from '../../src/replay/replay.ts'
import {
  block,
  CLAUDE,
  clock,
  folderOf,
  jsonLines,
  leftOutOf,
  MARKER,
  RULES,
  replayLines,
  replyLine,
  times,
} from './logs.ts'

/** A rollout of 1.4 MB with one call of 700 tokens, through the zstd command. */
const ZSTD = Buffer.from(
  'KLUv/QRofAMAwoUUGHBvA6isVRVa5lMMbPx/u78+BebP1V1FBNv8EMPxQY8sAdeVBnt/InZgp+UsjKr1p/gfbJgnTc9efQZCLqquEa4YlGRgiLKjacvApfd+5IY+rQkAS/+4FMdQ4wqEiHxAHAcpy/gEszPSRqDKAgAQYQIAEGECABBhAgAQYXQAAAACAOxQu66yOTi8dAAEAgAQYQIAEGECABBhAgAQYZ0CAPQCMWV2ZW50X21zZ3Rva2VuX2NvdW50aW5mb290YWxfdXNhZ2VwdXRzNzAwfX19fQoMADSBcIcRCkDOoIMaeqghRgUnighvXdWQA8cBTxh35QAIVblf7Q==',
  'base64',
)
const NEW_MODEL = 'claude-opus-9'

test("a placeholder for a reply's output is replaced by an estimate, and a real count never is", async (t) => {
  const line = (n, output_tokens, stop_reason, length) =>
    replyLine(n, { output_tokens }, { message: { stop_reason, content: [block('a'.repeat(length - 2))] } })
  const unfinished = [line(1, 2, null, 3500), { ...line(1, 2, null, 7000), timestamp: clock(2) }]
  const report = await replayLines(t, [
    ...unfinished,
    ...unfinished,
    line(3, 900, null, 3500),
    line(4, 5, 'max_tokens', 3500),
  ])
  t.is(report.summary.output, 3000 + 900 + 5)
  t.regex(report.assumptions.join(' '), /placeholder for the output of 1 of the requests.*adds 2,998 tokens/)
  const finishedElsewhere = folderOf(t, { 'a.jsonl': unfinished, 'b.jsonl': [line(1, 2500, 'end_turn', 10)] })
  t.is((await replay([finishedElsewhere])).summary.output, 2500)
})

test('each call of a project folder counts once, and all else is left out by name', async (t) => {
  const own = (second, part) => ({
    ...{ type: 'attachment', sessionId: 's', agentId: 'model-calls', timestamp: clock(second) },
    attachment: { type: 'model_call', source: 'compact', ...part },
  })
  const aside = (n) => replyLine(n, {}, { isSidechain: true, requestId: `aside_${n}` })
  const folder = folderOf(t, {
    'history.jsonl': [{ display: 'Go.', timestamp: 1, sessionId: 's' }],
    'gemini.json': JSON.stringify({ sessionId: 'g', messages: [{ type: 'user', content: 'Go.' }] }),
    'kimi.jsonl': [
      { type: 'metadata' },
      { type: 'turn.prompt', input: [block('Go.')] },
      { type: 'usage', model: 'kimi', usage: { inputOther: 9 } },
    ],
    'qwen.jsonl': [{ type: 'user', sessionId: 'q', message: { parts: [{ text: 'Go.' }] } }],
    'p/s.jsonl': `${jsonLines([replyLine(1), replyLine(2)])}{"type":"assistant","message":{"usage":{"in`,
    'p/s/subagents/agent-aside.jsonl': [aside(1), aside(2), aside(3)],
    'p/s/subagents/model-calls/calls.jsonl.record': [
      own(4, { sent: { model: CLAUDE } }),
      own(5, { came: { requestId: 'r', usage: replyLine(0).message.usage } }),
    ],
    'p/s/tool-results/saved.json': JSON.stringify({ model: 'gpt-4o', usage: { prompt_tokens: 9 } }),
  })
  const report = await replay([folder])
  t.like(report, { summary: { requests: 4, cost: '0.05412' }, badLines: { count: 0 } })
  t.deepEqual(leftOutOf(report), { duplicate: 2, no_call: 1, unfinished: 1, tool_file: 1, unknown_file: 4 })
})

test("a proxy's replies that share an id are still several calls", async (t) => {
  const lines = times(3, (n) => replyLine(n, {}, { message: { id: 'msg' } }))
  t.is((await replay([folderOf(t, { 'a.jsonl': lines, 'b.jsonl': lines })])).summary.requests, 3)
})

test('a model that the price list lacks costs what its session states, exactly, over any number of days', async (t) => {
  const calls = (sessionId) =>
    times(3, (n) =>
      replyLine(
        `${sessionId}${n}`.length + 86_400 * n,
        {},
        { sessionId, message: { id: `${sessionId}${n}`, model: NEW_MODEL } },
      ),
    )
  const state = (costUSD) => ({
    ...{ type: 'cost-state', sessionId: 'a' },
    modelUsage: {
      [`${NEW_MODEL}[1m]`]: { inputTokens: 30, outputTokens: 1500, cacheReadInputTokens: 60_000, costUSD },
    },
  })
  const costs = async (dollars) => {
    const report = await replayLines(t, [...calls('a'), state(dollars), ...calls('b')], { by: ['session'] })
    return [report.groups.map(({ cost }) => cost), report.assumptions.join(' ')] as const
  }
  // $4 input, $0.20 cached and $20 output, which then serve for the session that states nothing.
  t.deepEqual((await costs(0.04212))[0], ['0.04212', '0.04212'])
  const [odd, said] = await costs(1)
  t.deepEqual(odd, ['1', null])
  t.regex(said, /3 of the requests comes from the costs that the log states.*leave out 3 .*--input-price/)
})

test('a compressed rollout is read, in any number of frames, and a damaged one is named', async (t) => {
  const read = (bytes) => replay([folderOf(t, { 'rollout.jsonl.zst': bytes })])
  t.like(await read(ZSTD), { summary: { requests: 1, input: 700 }, badLines: { count: 0 } })
  t.like(leftOutOf(await read(Buffer.concat([ZSTD, ZSTD]))), { duplicate: 1 })
  t.regex((await read(ZSTD.subarray(0, -9))).badLines.first[0].problem, /zstd data is damaged/)
})

test("a rollout's compaction has only a usage record, and every other call has two lines", async (t) => {
  const line = (second, type, payload) => ({ timestamp: clock(second), type, payload })
  const record = (second, input_tokens) =>
    line(second, 'token_usage_record', { response_id: `r${second}`, usage: { input_tokens } })
  const count = (second, input_tokens, total) =>
    line(second, 'event_msg', {
      type: 'token_count',
      info: { last_token_usage: { input_tokens }, total_token_usage: { input_tokens: total } },
    })
  const start = [line(0, 'session_meta', { id: 't', cwd: '/work/a' }), line(0, 'turn_context', { model: 'gpt-5' })]
  const calls = [
    record(1, 100),
    count(1, 100, 100),
    record(2, 5000),
    count(2, 0, 100),
    record(3, 20),
    count(3, 20, 120),
  ]
  const { groups } = await replayLines(t, [...start, ...calls], { by: ['project', 'session'] })
  t.like(groups, [{ project: '/work/a', session: 't', requests: 3, input: 5120 }, undefined])
})

test('a request is rebuilt from its pieces, and a drop in what is read is explained by them', async (t) => {
  const line = (type, fields) => ({ type, sessionId: 's', ...fields })
  const question = { content: [{ text: 'Go.', type: 'text' }], role: 'user' }
  const answer = { content: [{ text: 'Done.', type: 'text' }], role: 'assistant' }
  const again = { content: [{ text: 'Again.', type: 'text' }], role: 'user' }
  const hashOf = (message) => hash('sha256', JSON.stringify(message))
  const turn = (n, fields, usage) => [
    line('api-request-shape', { shapeHash: n, shape: { system: [block(`It is ${clock(n)}.\n${RULES}`)] } }),
    line('api-request', {
      ...{ id: `q${n}`, shapeHash: n, timestamp: clock(n), params: { model: CLAUDE, max_tokens: 9 }, ...fields },
      cacheControl: [
        { path: ['messages', 2 * n - 2, 'content', 0], value: MARKER },
        { path: ['__proto__'], value: 1 },
      ],
    }),
    replyLine(n, usage, { requestRef: `q${n}`, message: { content: answer.content } }),
  ]
  const lines = [
    replyLine(0, {}, { sessionId: 'other' }),
    line('api-request-blob', { hash: 'blob', message: question }),
    ...turn(1, { keep: 0, tail: ['blob'] }, { cache_read_input_tokens: 0, cache_creation_input_tokens: 3100 }),
    line('user', { message: { role: 'user', content: 'Again.' } }),
    ...turn(
      2,
      { base: 'q1', keep: 1, tail: [answer, again].map(hashOf) },
      { cache_read_input_tokens: 0, cache_creation_input_tokens: 3120 },
    ),
  ]
  const file = join(folderOf(t, { 's.jsonl': lines }), 's.jsonl')
  const items = []
  for await (const item of readLog(file)) items.push(item)
  t.deepEqual(items.at(-1).body.value.messages, [question, answer, { role: 'user', content: [block('Again.', true)] }])
  t.like((await replay([file])).findings, [{ cause: 'timestamp', path: 'system[0].text', lostTokens: 3100 }, undefined])
  t.false('cache_control' in {})
})

import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import test from 'ava'
import { replay } from '../../src/replay/replay.ts'
import { runCli, scratchFile, scratchFolder } from '../support/cli.ts'
import { WITH_PROMPT, WITHOUT_PROMPT } from './formats.ts'
import { CLAUDE, chat, clock, jsonLines, RULES, replayLines, times, user } from './logs.ts'

const START = Date.UTC(2026, 6, 18)
const MINUTE = 60_000
/** A time at the top of the prompt breaks the first four. */
const CALLS = times(8, (n) => ({
  id: `call ${n}`,
  at: START + n * MINUTE,
  request: chat(`${n < 4 ? `It is ${clock(n)}.\n` : ''}${RULES}`, [user(`Question ${'abcdefgh'[n]}?`)]),
  ...(n > 4 ? { fresh: 56, read: 2944 } : { fresh: 3000, read: 0 }),
  written: 0,
  output: 100,
}))
// At gpt-4o's $2.50, $1.25 cached and $10.
const BILL = { requests: 8, input: 24_000, cacheRead: 8832, output: 800, cost: '0.05696' }

const gist = ({ summary: { predicted, ...summary }, findings, timeline, badLines }) => ({
  summary,
  findings: findings.map(({ cause, requests, lostTokens }) => ({ cause, requests, lostTokens })),
  timeline,
  badLines: badLines.count,
})
const shuffled = (lines) =>
  lines
    .map((line, at) => [(at * 7919) % 13, line])
    .sort(([a], [b]) => a - b)
    .map(([, line]) => line)

for (const [kind, formats] of Object.entries({ 'with prompts': WITH_PROMPT, 'without prompts': WITHOUT_PROMPT })) {
  for (const [name, write] of Object.entries<any>(formats)) {
    test(`${name} ${kind} gives one result, however it is ordered, split or repeated`, async (t) => {
      const expected = gist(await replayLines(t, CALLS.flatMap<unknown>(formats.own)))
      t.like(expected.summary, BILL)
      t.is(
        expected.findings.some(({ cause }) => cause === 'timestamp'),
        formats === WITH_PROMPT,
      )
      const lines = CALLS.flatMap(write)
      const file = (content) => scratchFile(t, 'log.jsonl', jsonLines(content))
      const whole = file(lines)
      const logs = {
        'in order': [whole],
        reversed: [file(lines.toReversed())],
        shuffled: [scratchFile(t, 'log.gz', gzipSync(jsonLines(shuffled(lines))))],
        'an array': [scratchFile(t, 'log.json', JSON.stringify(lines, null, 2))],
        'by node': [1, 0].map((node) => file(CALLS.filter((_, n) => n % 2 === node).flatMap(write))),
        'given twice': [whole, whole, file(lines)],
        'joined twice': [file([...lines, ...lines])],
      }
      for (const [how, paths] of Object.entries(logs)) t.deepEqual(gist(await replay(paths)), expected, how)
    })
  }
}

test('equal lines with no id are two calls in one file, and one in two files', async (t) => {
  const line = { time: START, request: CALLS[0].request }
  const report = await replay([[line, line], [line]].map((lines) => scratchFile(t, 'log.jsonl', jsonLines(lines))))
  t.is(report.summary.requests, 2)
  t.regex(report.assumptions.join(' '), /counted as separate calls: 1 line/)
})

test('a folder is read whole, and a damaged line is named and skipped', async (t) => {
  const folder = scratchFolder(t)
  mkdirSync(join(folder, 'project/subagents'), { recursive: true })
  const lines = (calls) => jsonLines(calls.flatMap(WITHOUT_PROMPT.claudeCode))
  writeFileSync(join(folder, 'project/a.jsonl'), `{"type":"new-kind"}\n${lines(CALLS.slice(0, 5))}{"type":"assi\n`)
  writeFileSync(join(folder, 'project/subagents/b.jsonl'), lines(CALLS.slice(3)))
  writeFileSync(join(folder, 'project/notes.md'), '# Notes')
  const { summary, badLines, assumptions } = await replay([folder])
  t.like(summary, BILL)
  t.like(badLines, { count: 1, first: [{ file: join(folder, 'project/a.jsonl'), line: 17 }] })
  t.regex(
    assumptions.join(' '),
    /Claude Code transcripts.*1 file in no known format.*full prompt is missing for every request/,
  )
})

test('a file in no known format gets one message, and --format forces one', async (t) => {
  const unknown = await runCli([
    'replay',
    scratchFile(t, 'log.jsonl', jsonLines(times(500, (n) => ({ level: 'info', n })))),
  ])
  t.not(unknown.status, 0)
  t.regex(unknown.stderr, /^[^\n]*no known format[^\n]*"level", "n"[^\n]*claude-code, codex, litellm[^\n]*\n$/)
  const litellm = scratchFile(t, 'log.jsonl', jsonLines(CALLS.flatMap(WITH_PROMPT.litellm)))
  t.like((await runCli(['replay', litellm, '--format', 'litellm', '--json'])).json.summary, BILL)
  t.regex((await runCli(['replay', litellm, '--format', 'codex'])).stderr, /not in the codex format/)
})

test("a prompt that lost its markers, or its text, gives no finding, and Converse's markers are read", async (t) => {
  const calls = CALLS.slice(5).map((call) => ({ ...call, request: { ...call.request, model: CLAUDE } }))
  const redacted = CALLS.map((call) => ({ ...call, request: chat('redacted-by-litellm', []) }))
  const converse = calls.map(({ at, request }) => ({
    time: at,
    request: {
      model: CLAUDE,
      system: [{ text: RULES }, { cachePoint: { type: 'default' } }],
      messages: [user([{ text: request.messages[1].content }])],
    },
    usage: { inputTokens: 56, cacheReadInputTokens: 2944, outputTokens: 100 },
  }))
  for (const lines of [calls.flatMap(WITH_PROMPT.langfuse), redacted.flatMap(WITH_PROMPT.litellm), converse]) {
    t.like(await replayLines(t, lines as object[]), { findings: [undefined], summary: { cacheRead: 8832 } })
  }
})

/** A conversation from `[minute, read, written, model?]`. */
function session(t, steps) {
  const calls = steps.map(([minute, read, written, model = CLAUDE], n) => ({
    id: `m${n}`,
    at: START + minute * MINUTE,
    request: { model },
    fresh: 5,
    read,
    written,
    output: 10,
  }))
  return replayLines(t, calls.flatMap(WITHOUT_PROMPT.claudeCode))
}

test('usage and times show an expiry, and whether the longer lifetime would pay', async (t) => {
  const paying = await session(t, [
    [0, 0, 100_000],
    [10, 0, 101_000],
    [11, 101_000, 1000],
  ])
  // 102,000 written at $6 and 201,000 read at $0.30, against 202,000 written at $3.75 and 101,000 read.
  t.like(paying, {
    findings: [{ cause: 'expired', requests: 1, lostTokens: 100_000, lostCost: '0.345', saving: '0.1155' }, undefined],
  })
  t.like(paying.unreadWrites, { writes: 2, tokens: 101_000 })
  t.regex(
    (
      await session(t, [
        [0, 0, 100_000],
        [90, 0, 101_000],
      ])
    ).findings[0].fix,
    /1h would cost \$[\d.]+ more/,
  )
})

test('they show a change of model and writes that nothing read, and invent nothing else', async (t) => {
  const causes = async (steps) => (await session(t, steps)).findings.map(({ cause }) => cause)
  t.deepEqual(
    await causes([
      [0, 0, 50_000],
      [1, 0, 51_000, 'claude-opus-4-8'],
    ]),
    ['model_changed'],
  )
  t.deepEqual(
    await causes([
      [0, 0, 50_000],
      [1, 0, 51_000],
      [2, 0, 52_000],
    ]),
    ['never_read'],
  )
  // A side task on a small model, and a compaction after a pause.
  const healthy = [
    [0, 0, 50_000],
    [1, 0, 0, 'claude-haiku-4-5'],
    [2, 50_000, 1000],
    [3, 51_000, 1000],
    [30, 0, 9000],
  ]
  t.deepEqual(await causes(healthy), [])
})

test('batch results are billed at the batch rates', async (t) => {
  const usage = { input_tokens: 10_000, output_tokens: 1000 }
  const lines = [
    { custom_id: 'a', result: { type: 'succeeded', message: { id: 'm', model: CLAUDE, usage } } },
    { custom_id: 'b', result: { type: 'expired' } },
    { custom_id: 'c', response: { status_code: 200, body: { id: 'r', model: 'gpt-4o', usage } } },
  ]
  t.like((await replayLines(t, lines)).summary, { requests: 2, cost: '0.04' })
})

test('a report stays short however many models a log names', async (t) => {
  const report = await replayLines(
    t,
    times(300, (n) => ({ model: `model-${n}`, usage: { prompt_tokens: 10 } })),
  )
  t.deepEqual([report.models.length, report.models.at(-1).requests, report.summary.input], [101, 200, 3000])
  t.true(report.assumptions.length < 30)
})

test("no default of ours is stated as a provider's rule", async (t) => {
  const usage = { prompt_tokens: 600, completion_tokens: 5, prompt_cache_hit_tokens: 512 }
  const lines = times(6, (n) => ({
    request: chat(RULES.slice(0, 2500), [user(`Question ${n}`)], { model: 'deepseek-chat' }),
    usage,
  }))
  const { findings, models, assumptions, summary } = await replayLines(t, lines)
  t.is(summary.cacheRead, 3072)
  t.notRegex(JSON.stringify([findings, models, assumptions]), /1,?568/)
})

test('a span that repeats the usage of those within it is no call, and one whose tool made a call is', async (t) => {
  const span = (spanId, parentSpanId, input?, output?) => ({
    ...{ traceId: 't', spanId, parentSpanId },
    attributes: {
      'gen_ai.request.model': 'gpt-4o',
      'gen_ai.usage.input_tokens': input,
      'gen_ai.usage.output_tokens': output,
    },
  })
  const wrapped = [
    span('a', '', 300, 30),
    span('b', 'a', 100, 10),
    span('c', 'b'),
    span('d', 'c', 100, 10),
    span('e', 'a', 200, 20),
  ]
  const nested = [span('f', '', 1000, 7), span('g', 'f'), span('h', 'g', 50, 5)]
  const files = [...wrapped, ...nested].map((one) => scratchFile(t, 'span.json', one))
  t.like((await replay(files)).summary, { requests: 4, input: 1350, output: 42 })
})

test("a rollout's call has the model of its own turn, and a fork repeats no call", async (t) => {
  const meta = (id, forked_from_id?) => ({ timestamp: clock(0), type: 'session_meta', payload: { id, forked_from_id } })
  const turn = (second, model, input_tokens) => [
    { timestamp: clock(second), type: 'turn_context', payload: { model } },
    {
      timestamp: clock(second + 1),
      type: 'event_msg',
      payload: { type: 'token_count', info: { total_token_usage: { input_tokens } } },
    },
    { timestamp: 'lost', type: 'turn_context', payload: { model: 'o3' } },
  ]
  const parent = [meta('1'), ...turn(1, 'gpt-4o', 100)]
  const fork = [meta('2', '1'), ...turn(10, 'gpt-4o', 100), ...turn(20, 'gpt-5', 130)]
  const { models } = await replay([parent, fork].map((lines) => scratchFile(t, 'rollout.jsonl', jsonLines(lines))))
  t.deepEqual(
    models.map(({ model, input }) => `${model} ${input}`),
    ['gpt-4o 100', 'gpt-5 30'],
  )
})

test("a line of our own is read as ours, whatever keys of another format's it has", async (t) => {
  const extra = { type: 'LLM', sessionId: 's', traceId: 't', call_type: 'chat', startTime: 1 }
  t.like(
    (
      await replayLines(
        t,
        CALLS.map((call) => ({ ...WITH_PROMPT.own(call)[0], ...extra })),
      )
    ).summary,
    BILL,
  )
})

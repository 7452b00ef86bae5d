import test from 'ava'
import { explain, replay } from '../../index.ts'
import { ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import {
  block,
  CLAUDE,
  chat,
  claude,
  clock,
  history,
  MARKER,
  passage,
  RULES,
  reply,
  times,
  tool,
  user,
} from './logs.ts'

const question = (n) => `What of case ${'abcdefghijklmnopqrstuvwxyz'[n]}${'?'.repeat(1 + (n % 3))}`
const share = ({ cacheRead, input }) => cacheRead / input
const costOf = async (log) => Number((await replay(log)).summary.cost)
const rotated = (list, by) => [...list.slice(by % list.length), ...list.slice(0, by % list.length)]
const wordsOf = (value) => (JSON.stringify(value).match(/w[\da-z]+q|\d{4}-\d\d-\d\dT[\d:]+|Rule \d+/g) ?? []).sort()

/** Replays a log, and holds the repaired one to what the report promised. */
async function repair(t, log, settings = {}) {
  const lines: string[] = []
  const report = await replay(log, { ...settings, onFixed: (line) => lines.push(line) })
  const again = await replay(lines, settings)
  t.true(report.fixes.length > 1, 'a fix is offered')
  t.is(again.summary.cost, report.fixes.at(-1).cost)
  t.is(again.summary.cacheRead, report.fixes.at(-1).cacheRead)
  const fixed = lines.map((line) => JSON.parse(line).request)
  t.deepEqual(
    fixed.map(wordsOf),
    log.map((line) => wordsOf(line.request ?? line)),
    'nothing is dropped',
  )
  return { report, fixed, again, saving: Number(report.summary.cost) - Number(again.summary.cost) }
}

test('a time under a top-level marker: doing what the sentence says saves what it says', async (t) => {
  const log = times(6, (turn) => claude(`Now: ${clock(turn)}\n${RULES}`, history(turn), { cache_control: MARKER }))
  const { report, again } = await repair(t, log)
  const [{ cause, fix, saving }] = report.findings
  t.is(cause, 'timestamp')
  t.regex(
    fix,
    /end of the last message.*block of its own.*end of the system prompt and on the block before.*no top-level/,
  )
  const byHand = times(6, (turn) => {
    const messages = history(turn)
    return claude(
      [block(RULES, true)],
      messages.with(-1, user([block(messages.at(-1).content, true), block(`Now: ${clock(turn)}`)])),
    )
  })
  t.is(Number(saving).toFixed(6), (Number(report.summary.cost) - (await costOf(byHand))).toFixed(6))
  t.deepEqual(again.findings, [])
  t.regex(report.example.before.join('\n'), /^system \(system\): Now:/m)
  t.regex(report.example.after.at(-1), /^messages\[0\]\.content\[1\] \(user\): Now: [^[]*$/)
})

for (const endpoint of ENDPOINTS) {
  const sent = (body) => moveTo(endpoint, body).body
  test(`${endpoint}: fixed text behind a passage is found and put first`, async (t) => {
    const logs = {
      varying_prefix: (n) =>
        chat('Be helpful.', [user(`Context:\n${passage(n)}\n\n${RULES}\n\nQuestion: ${question(n)}`)]),
      system_changed: (n) => chat(`Context:\n${passage(n)}\n\n${RULES}`, [user(question(n))]),
    }
    const byHand = await costOf(times(8, (n) => sent(chat(RULES, [user(`Context:\n${passage(n)}\n\n${question(n)}`)]))))
    for (const [cause, make] of Object.entries(logs)) {
      const { report, saving } = await repair(
        t,
        times(8, (n) => sent(make(n))),
      )
      t.deepEqual(
        report.findings.map((finding) => finding.cause),
        [cause],
      )
      t.regex(report.findings[0].fix, /"Context: .*check its answers/)
      t.true(saving > 0.95 * (Number(report.summary.cost) - byHand), cause)
    }
  })
}

test('under markers, the fixed text of a user turn gets a block and a marker of its own', async (t) => {
  const log = times(8, (n) => claude(undefined, [user([block(passage(n)), block(RULES), block(question(n), true)])]))
  const { fixed, again } = await repair(t, log)
  t.deepEqual(
    fixed[3].messages[0].content.map(({ cache_control }) => cache_control),
    [MARKER, undefined],
  )
  t.true(share(again.summary) > 0.5)
})

test('a name that holds for a conversation goes to its first message, and a counter to the end', async (t) => {
  const names = ['Ann', 'Bartholomew', 'Cy']
  const named = names.flatMap((name) => times(3, (turn) => chat(`You serve ${name}.\n${RULES}`, history(turn, name))))
  t.regex((await repair(t, named)).fixed[5].messages[1].content, /You serve Bartholomew\.$/)
  const { fixed, report } = await repair(
    t,
    times(6, (turn) => chat(`Turn ${turn} of 9.\n${RULES}`, history(turn))),
  )
  t.regex(fixed[5].messages.at(-1).content, /Turn 5 of 9\.$/)
  const [{ asItIs, withFixes }] = report.comparisons
  t.like(asItIs, { cost: report.summary.cost, cacheRead: 0 })
  t.like(withFixes, { findings: [0], cost: report.fixes[1].cost })
})

test('a time that is written anew into the first message is moved, and the task stays', async (t) => {
  const log = times(5, (turn) => chat('Be brief.', history(turn).with(0, user(`It is ${clock(turn)}.\n${RULES}`))))
  const { fixed, report } = await repair(t, log)
  t.like(report.findings[0], { cause: 'timestamp', path: 'messages[1].content' })
  t.is(fixed[4].messages[1].content, RULES)
  const counted = times(5, (turn) =>
    chat('Hi.', history(turn).with(0, user(`Tries so far: ${'I'.repeat(turn + 1)}\n${RULES}`))),
  )
  t.regex((await repair(t, counted)).fixed[4].messages.at(-1).content, /Tries so far: IIIII$/)
})

test('examples, blocks and turns in a changing order are put in one', async (t) => {
  const examples = times(6, (n) => `Input: ${passage(n, 120)}\nOutput: ${n}`)
  const logs = [
    (n) => chat(`Classify.\n${rotated(examples, n).join('\n')}`, [user(question(n))]),
    (n) =>
      claude(
        rotated(examples, n).map((text, at) => block(text, at === 5)),
        [user(question(n))],
      ),
    (n) =>
      chat('Classify.', [
        ...rotated(examples, n).flatMap((text) => [user(text), reply(text.at(-1))]),
        user(question(n)),
      ]),
  ]
  for (const make of logs) {
    const { report, again } = await repair(t, times(6, make))
    t.is(report.findings[0].cause, 'content_reordered')
    t.true(share(again.summary) > 0.75)
  }
})

test('text under the marker that is gone next turn: one cause, and the marker moves before it', async (t) => {
  const make = (turn, markedBlock) => {
    const messages = history(turn)
    const blocks = [messages.at(-1).content, `<reminder>${turn} done</reminder>`].map((text, at) =>
      block(text, at === markedBlock),
    )
    return claude([block(RULES, true)], messages.with(-1, user(blocks)))
  }
  const { report, fixed } = await repair(
    t,
    times(8, (turn) => make(turn, 1)),
  )
  t.deepEqual(
    report.findings.map(({ cause }) => cause),
    ['marker_on_varying_part'],
  )
  t.deepEqual(
    fixed,
    times(8, (turn) => make(turn, 0)),
  )
  const explained = await explain(make(2, 1), make(3, 1))
  t.is(explained.cause, 'marker_on_varying_part')
  t.true(explained.lostTokens > 1000)
})

test('a fix that would cost money is not offered', async (t) => {
  const log = [0, 400, 9000, 18_000, 27_000].map((second, n) => ({
    request: claude([block(RULES, true)], [user(question(n))]),
    time: clock(second),
  }))
  const { findings, fixes } = await replay(log)
  t.like(findings[0], { cause: 'expired', actionable: false, saving: null })
  t.regex(findings[0].fix, /^None: fix never_read instead\. In a replay of the log, the usual fix costs \$[\d.]+ more/)
  t.deepEqual(
    fixes.map(({ finding }) => findings[finding]?.cause),
    [undefined, 'never_read'],
  )
  t.true(Number(fixes[1].cost) < Number(fixes[0].cost))
})

test('clearing an old result is said to pay where it does', async (t) => {
  const log = times(6, (turn) =>
    chat(RULES, history(turn + 1).with(1, reply(turn === 0 ? handbook(9000, 'result') : 'Cleared.'))),
  )
  const [finding] = (await replay(log)).findings
  t.like(finding, { cause: 'history_edited', actionable: false })
  t.regex(finding.fix, /^None needed/)
})

test("a provider's miss, an eviction and a model without a cache are named as such", async (t) => {
  const causes = async (log, settings = {}) =>
    (await replay(log, settings)).findings.map(({ cause, actionable }) => [cause, actionable])
  const usage = { prompt_tokens: 3400, completion_tokens: 1, prompt_tokens_details: { cached_tokens: 0 } }
  t.deepEqual(await causes(times(3, (n) => ({ request: chat(RULES, [user(question(n))]), usage }))), [
    ['upstream_miss', false],
  ])
  const dated = times(3, (n) => ({ request: chat(`${RULES}\n${clock(n)}\n${RULES}`, [user('Go.')]), usage }))
  t.deepEqual((await causes(dated)).sort(), [
    ['timestamp', true],
    ['upstream_miss', false],
  ])
  const interleaved = times(3, (turn) => times(3, (n) => chat(passage(n, 600), history(turn, `t${n}`)))).flat()
  t.deepEqual(await causes(interleaved, { models: { '*': { capacityTokens: 4000 } } }), [['evicted', false]])
  t.deepEqual(await causes(interleaved, { models: { '*': { cache: 'none' } } }), [['cache_off', false]])
})

test("an unpriced model's fix is ranked and offered by its tokens", async (t) => {
  const dated = (model, rules) => (n) =>
    chat(`${model === 'own' ? clock(n) : `user id: ${n}`}\n${rules}`, [user(question(n))], { model })
  const { report } = await repair(t, [
    ...times(3, dated('gpt-4o', RULES)),
    ...times(12, dated('own', handbook(9000, 'food'))),
  ])
  t.like(report.findings[0], { models: ['own'], saving: null })
  t.true(report.findings[0].savedTokens > 50_000)
  t.true(share(report.fixes.at(-1)) > 0.75)
})

test('a repaired request keeps the digits and the key order that were sent', async (t) => {
  const schema = '{"2":{"maximum":18446744073709551615},"1":{}}'
  const log = times(3, (n) => {
    const request = chat(RULES, [user(question(n))], {
      seed: 'SEED',
      tools: rotated([tool('a', 'SCHEMA' as any), tool('b'), tool('c')], n),
    })
    return JSON.stringify(request).replace('"SCHEMA"', schema).replace('"SEED"', '9007199254740993')
  })
  const lines: string[] = []
  const { findings } = await replay(log, { onFixed: (line) => lines.push(line) })
  t.is(findings[0].cause, 'tools_reordered')
  t.true(lines.every((line) => line.includes(schema) && line.includes('"seed":9007199254740993')))
  t.deepEqual(
    JSON.parse(lines[1]).request.tools.map((one) => one.function.name),
    ['a', 'b', 'c'],
  )
})

test('prompts that share nothing have no finding, and the requests given are left as they were', async (t) => {
  t.deepEqual((await replay(times(8, (n) => chat('Be brief.', [user(passage(n, 600))])))).findings, [])
  const log = times(3, (n) => claude(`${clock(n)}\n${RULES}`, [user('Go.')], { model: CLAUDE, cache_control: MARKER }))
  const copy = structuredClone(log)
  await repair(t, log)
  t.deepEqual(log, copy)
  await t.throwsAsync(replay([log[0], { model: 'm', messages: [1] }]), { message: /^requests\[1\]: messages\[0\]/ })
  await t.throwsAsync(replay('log.jsonl' as any), { message: /requests must be a list/ })
})

test('long conversations that each open with their task, then the same instructions, have no finding', async (t) => {
  const conversation = (n) =>
    times(12, (turn) => {
      const messages = history(turn, `t${n}`).with(0, user(`${passage(n, 60)}\n${handbook(1300, 'work')}`))
      return claude([block('Be brief.', true)], messages, { cache_control: MARKER })
    })
  t.deepEqual((await replay(times(3, conversation).flat())).findings, [])
})

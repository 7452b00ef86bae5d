import test from 'ava'
import Big from 'big.js'
import { createMeter, loadListPrices, placeMarkers } from '../../index.ts'
import { formatDollars } from '../../src/html/format.ts'
import { renderPage } from '../../src/replay/report/page.ts'
import { handbook } from '../support/requests.ts'
import { block, CLAUDE, chat, claude, clock, history, RULES, replayLines, reply, times, tool, user } from './logs.ts'

const share = ({ cacheRead, input }) => cacheRead / input
const causesOf = ({ findings }) => findings.map(({ cause }) => cause)
const question = (n) => user(`Which rule covers case ${'x'.repeat(n % 7)} ${n}?`)
const unique = (n) => times(300, (word) => `w${(n * 7919 + word * (n + 3)).toString(36)}q`).join(' is the ')
/** Each conversation's turns, dealt out in rounds. */
const interleaved = (conversations, turns, make) =>
  times(turns, (turn) => times(conversations, (n) => make(n, turn))).flat()

test('the totals are those of the meter, by model', async (t) => {
  const bodies = [
    ...times(3, (turn) => chat(RULES, history(turn))),
    ...times(2, (n) => claude([block(RULES, true)], [question(n)])),
  ]
  const meter = await createMeter({ termsFor: (await loadListPrices()).termsFor })
  let cost = new Big(0)
  let cacheRead = 0
  for (const body of bodies) {
    const receipt = await meter.record({ endpoint: body.system ? 'messages' : 'chat', body, tenant: 'a' })
    cost = cost.plus(receipt.cost.total)
    cacheRead += receipt.tokens.cacheRead
  }
  const report = await replayLines(t, bodies)
  t.like(report.summary, { requests: 5, cacheRead, cost: cost.toFixed() })
  t.deepEqual(
    report.models.map(({ model, requests }) => [model, requests]),
    [
      ['gpt-4o', 3],
      [CLAUDE, 2],
    ],
  )
  t.deepEqual(report.findings, [])
  t.is(
    report.timeline.reduce((sum, { input }) => sum + input, 0),
    report.summary.input,
  )
  t.true(report.assumptions.some((sentence) => sentence.includes('1s after the one before')))
  t.deepEqual((await replayLines(t, bodies, { findings: false })).summary, report.summary)
})

test('a date line gives no hits, and the measured fix is what moving it really gives', async (t) => {
  const broken = await replayLines(
    t,
    times(30, (n) => chat(`Today: ${clock(n)}\n${RULES}`, [question(n)])),
  )
  t.is(broken.summary.cacheRead, 0)
  t.is(broken.findings.length, 1)
  t.like(broken.findings[0], { cause: 'timestamp', path: 'messages[0].content', offset: 25, requests: 29 })
  t.like(broken.findings[0].example, { request: { line: 2 }, earlier: { line: 1 } })

  const moved = await replayLines(
    t,
    times(30, (n) => chat(RULES, [question(n), user(`Today: ${clock(n)}`)])),
  )
  t.true(share(moved.summary) > 0.9)
  t.deepEqual(moved.findings, [])
  const really = Number(broken.summary.cost) - Number(moved.summary.cost)
  t.true(Math.abs(Number(broken.findings[0].saving) / really - 1) < 0.01)
  t.is(broken.fixes[0].cost, broken.summary.cost)
})

test('fixes are added until the prefix holds', async (t) => {
  const opening = (n) => `18.07.2026 14:${10 + n} user id: u${n * 4099}\n`
  const report = await replayLines(
    t,
    times(30, (n) => claude(opening(n) + RULES, [question(n)])),
  )
  t.deepEqual(causesOf(report), ['timestamp', 'identifier', 'no_marker'])
  t.deepEqual(
    report.fixes.map((step) => share(step) > 0.9),
    [false, false, false, true],
  )
})

test('text that repeats itself, and free text that varies, are mended too', async (t) => {
  const repeated = await replayLines(
    t,
    times(20, (n) => chat(`${clock(n)} ${'policy '.repeat(3000)}`, [question(n)])),
  )
  t.true(share(repeated.fixes.at(-1)) > 0.9)
  const named = await replayLines(
    t,
    times(20, (n) => chat(`The rider likes ${'very '.repeat(n)}short answers.\n${RULES}`, [question(n)])),
  )
  t.deepEqual(causesOf(named), ['system_changed'])
  t.true(share(named.fixes.at(-1)) > 0.9)
})

test('each miss is paired within its own conversation', async (t) => {
  const log = interleaved(12, 5, (n, turn) => {
    const messages = history(turn, `topic ${'z'.repeat(n)}`)
    if (n === 3 && turn >= 3) messages[1] = reply('Cleared.')
    if (n === 7 && turn >= 4) messages.splice(1, 2)
    return chat(RULES, messages, n === 9 && turn >= 2 ? { model: 'gpt-5' } : {})
  })
  const { findings } = await replayLines(t, log)
  t.deepEqual(
    findings.map(({ cause, path, requests, example, saving }) => [
      cause,
      path,
      requests,
      example.earlier.line,
      example.request.line,
      saving,
    ]),
    [
      ['model_changed', 'model', 1, 22, 34, null],
      ['history_trimmed', 'messages[2]', 1, 44, 56, null],
      ['history_edited', 'messages[2].content', 1, 28, 40, null],
    ],
  )
})

test('tools, key order and settings are mended in the replay', async (t) => {
  const tools = times(5, (n) => tool(`tool_${n}`))
  const extras = {
    tools_reordered: (turn) => ({ tools: [...tools.slice(turn), ...tools.slice(0, turn)] }),
    tools_changed: (turn) => ({ tools: tools.toSpliced(turn, 1) }),
    key_order: (turn) => ({ tools: [tool('t', Object.fromEntries(times(5, (n) => [`k${(n + turn) % 5}`, {}])))] }),
    setting_changed: (turn) => ({ reasoning_effort: ['none', 'minimal', 'low', 'medium', 'high'][turn] }),
  }
  for (const [cause, extra] of Object.entries(extras)) {
    const report = await replayLines(
      t,
      times(5, (turn) => chat(RULES, history(turn), extra(turn))),
    )
    t.deepEqual(causesOf(report), [cause])
    t.true(share(report.fixes[0]) < 0.05 && share(report.fixes[1]) > 0.7, cause)
  }
})

test('marked prompts that never repeat cost 1.25 times as much, and the marker should go', async (t) => {
  const report = await replayLines(
    t,
    times(10, (n) => placeMarkers(claude(undefined, [user(unique(n))]), 'newest-turn')),
  )
  const { cost, costWithoutCache, input } = report.summary
  t.is(cost, new Big(costWithoutCache).times(1.25).toFixed())
  t.deepEqual(causesOf(report), ['never_read'])
  t.regex(report.findings[0].fix, /^Drop the marker/)
  t.deepEqual(report.unreadWrites, {
    writes: 10,
    tokens: input,
    extraCost: new Big(cost).minus(costWithoutCache).toFixed(),
  })
  t.is(report.findings[0].saving, report.unreadWrites.extraCost)
  t.like(report.comparisons[0].cheapest, { placement: 'none', cost: costWithoutCache })
})

test("a conversation's last write is unread, and no finding", async (t) => {
  const report = await replayLines(
    t,
    interleaved(2, 4, (n, turn) => placeMarkers(claude(RULES, history(turn, `t${n}`)), 'system-and-turn')),
  )
  t.deepEqual(report.findings, [])
  t.is(report.unreadWrites.writes, 2)
})

test('the cheapest placement costs what placeMarkers then gives', async (t) => {
  const document = (n) => handbook(2000, `document ${n % 3}`)
  const logs = {
    system: [times(12, (n) => claude(RULES, [question(n)])), 'system'],
    'system-and-turn': [interleaved(3, 4, (n, turn) => claude(RULES, history(turn, `t${n}`))), 'system'],
    'shared-prefix': [
      times(15, (n) => claude('Be brief.', [user([block(document(n)), block(`Question ${'why '.repeat(n)}`)])])),
      'messages[0].content[0]',
    ],
  }
  for (const [placement, [log, path]] of Object.entries(logs)) {
    const report = await replayLines(t, log)
    const { cheapest } = report.comparisons[0]
    t.deepEqual(causesOf(report), ['no_marker'])
    t.like(cheapest, { placement, path, lifetime: '5m' })
    const marked = await replayLines(
      t,
      log.map((body) => placeMarkers(body, { placement, path })),
    )
    t.is(marked.summary.cost, cheapest.cost)
    t.deepEqual(marked.findings, [])
  }
})

test('a block that holds both the fixed text and the question is split', async (t) => {
  const log = times(12, (n) => claude(undefined, [user([block(`${RULES}\nQuestion: ${'abcdefghijkl'[n]}?`, true)])]))
  const report = await replayLines(t, log)
  const { placement, path, offset } = report.comparisons[0].cheapest
  t.deepEqual(causesOf(report), ['marker_on_varying_part'])
  t.deepEqual([placement, path, offset], ['shared-prefix', 'messages[0].content[0]', RULES.length + 1])
  t.true(share(report.fixes[1]) > 0.9)
  t.true(
    share(
      (
        await replayLines(
          t,
          log.map((body) => placeMarkers(body, { placement, path, offset })),
        )
      ).summary,
    ) > 0.9,
  )
})

test('sparse traffic expires, and the longer lifetime is cheapest', async (t) => {
  const request = (n) => claude([block(RULES, true)], [question(n)])
  const timed = await replayLines(
    t,
    times(10, (n) => ({ request: request(n), time: clock(n * 600) })),
  )
  t.deepEqual(causesOf(timed), ['expired'])
  t.like(timed.comparisons[0].cheapest, { lifetime: '1h', placement: 'system', cost: timed.fixes[1].cost })
  t.deepEqual((await replayLines(t, times(10, request), { spacingSeconds: 600 })).summary, timed.summary)
})

test('a turn of many blocks is beyond the lookback, and more markers bridge it', async (t) => {
  const turn = (n) => [reply('Yes.'), user(times(25, (part) => block(handbook(30, `${n} ${part}`))))]
  const report = await replayLines(
    t,
    times(4, (n) => placeMarkers(claude(RULES, [user('Go.'), ...times(n, turn).flat()]), 'newest-turn')),
  )
  t.deepEqual(causesOf(report), ['beyond_lookback'])
  t.true(share(report.fixes[1]) > 0.6)
})

test('a short prompt is a finding, and the short start of a conversation is not', async (t) => {
  t.deepEqual(
    causesOf(
      await replayLines(
        t,
        times(6, (n) => chat(handbook(500), [question(n)])),
      ),
    ),
    ['below_minimum'],
  )
  t.deepEqual(
    causesOf(
      await replayLines(
        t,
        times(9, (turn) => chat('Be brief.', history(turn))),
      ),
    ),
    [],
  )
})

test('families give their fixed and varying sizes, across tenants that share no cache', async (t) => {
  const other = 'Translate each line into plain words, and keep its meaning. '.repeat(150)
  const log = times(12, (n) => ({ tenant: `t${n}`, request: chat(n % 3 ? RULES : other, [user(unique(n))]) }))
  const report = await replayLines(t, log)
  t.is(report.summary.cacheRead, 0)
  t.deepEqual(report.findings, [])
  t.deepEqual(
    report.families.map(({ requests, opening }) => [requests, opening.slice(0, 9)]),
    [
      [8, 'Rule 0: a'],
      [4, 'Translate'],
    ],
  )
  const meter = await createMeter()
  const fixed = (await meter.tokenize({ text: RULES })).length
  t.true(Math.abs(report.families[0].fixedTokens - fixed) < 5 && report.families[0].varyingTokens > 1000)
})

test("the provider's usage is the bill, with our prediction beside it", async (t) => {
  const usage = (cached) => ({
    prompt_tokens: 4000,
    completion_tokens: 10,
    prompt_tokens_details: { cached_tokens: cached },
  })
  const log = times(2, (n) => ({ request: chat(`${clock(n)} ${RULES}`, [question(n)]), usage: usage(3968) }))
  const report = await replayLines(t, log)
  t.like(report.summary, { input: 8000, cacheRead: 7936, output: 20, cost: '0.01028', predicted: { cacheRead: 0 } })
  t.deepEqual(report.findings, [])
  const ours = await replayLines(t, log, { meter: { models: { '*': { cachedFrom: 'index' } } } })
  t.deepEqual([ours.summary.cacheRead, causesOf(ours)], [0, ['timestamp']])
})

test("what a provider's own tools add to the input is not counted as lost", async (t) => {
  const request = (n) => claude(RULES, [question(n)], { tools: [{ type: 'web_search_20250305', name: 'web_search' }] })
  const report = await replayLines(
    t,
    times(2, (n) => ({ request: request(n), usage: { input_tokens: 300_000 } })),
  )
  t.true(report.findings[0].lostTokens < 7000 && report.fixes[1].cacheRead < 7000)
  t.is(report.fixes[1].input, 600_000)
})

test('the page takes a saving off the real bill, names few files, and says what it leaves out', async (t) => {
  const usage = { prompt_tokens: 60_000, completion_tokens: 10, prompt_tokens_details: { cached_tokens: 128 } }
  const report = await replayLines(
    t,
    times(3, (n) => ({ request: chat(`${clock(n)} ${RULES}`, [question(n)]), usage })),
  )
  const [asItIs, fixed] = report.fixes.map(({ cost }) => cost)
  t.not(asItIs, report.summary.cost)
  const page = renderPage(
    { ...report, findings: times(70, () => report.findings[0]) },
    times(5, (n) => `/logs/${n}.jsonl`),
  )
  t.true(page.includes(`the bill would be ${formatDollars(fixed)}, not ${formatDollars(report.summary.cost)}.`))
  t.regex(page, new RegExp(`As billed</th>.*?\\${formatDollars(report.summary.cost)}<`))
  t.regex(page, /3 calls in 0\.jsonl and 4 other files/)
  t.regex(page, /the first 50 of 70/)
})

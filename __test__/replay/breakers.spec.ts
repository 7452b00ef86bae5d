import test from 'ava'
import { createMeter, explain, loadListPrices, placeMarkers, replay } from '../../index.ts'
import { handbook, moveTo } from '../support/requests.ts'
import { block, CLAUDE, chat, history, passage, RULES, reply, times, tool, user } from './logs.ts'

const MODELS = { chat: 'gpt-5.4', messages: CLAUDE, responses: 'gpt-5.6-sol' }
const SYSTEM = /^(messages\[0\]|system|instructions|input\[0\])/
const TURNS = /^(messages|input)\[/
const NAMES = ['Ada', 'Bjørn', 'Chidi', 'Dolores', 'Eun-ji', 'Farouk', 'Greta', 'Hiro', 'Ines', 'Jamal']

const system = (content) => ({ role: 'system', content })
const question = (n) => `${NAMES[n]} asks about ${NAMES[(n + 3) % 10]}'s fare.`
const rotated = (list, by) => [...list.slice(by % list.length), ...list.slice(0, by % list.length)]
const calls = (make) => times(8, (n) => ({ messages: make(n) }))
const turns = (make) => times(8, make)
const inMiddle = (words) => RULES.replace('Rule 12', `${words} Rule 12`)
const EXAMPLES = times(9, (n) => [passage(100 + n, 30), passage(200 + n, 20)])
const LABELLED = times(12, (n) => [passage(300 + n, 40), n % 3 ? 'positive' : 'negative'])
const asTurns = (examples) => examples.flatMap(([asked, answered]) => [user(asked), reply(answered)])

const BREAKERS = {
  'a name within a sentence': [
    'system_changed',
    SYSTEM,
    calls((n) => [system(`You help ${NAMES[n]}, who likes short answers. ${RULES}`), user(question(n))]),
  ],
  'a profile as JSON': [
    'system_changed',
    SYSTEM,
    calls((n) => [system(`Profile: ${JSON.stringify({ name: NAMES[n] }, null, 2)}\n\n${RULES}`), user(question(n))]),
  ],
  'a system prompt that is all passages': [
    'system_changed',
    SYSTEM,
    calls((n) => [system(passage(n, 60)), user(`${RULES}\n\nQ: ${question(n)}`)]),
  ],
  'a system prompt of passages, two of which share a line': [
    'system_changed',
    SYSTEM,
    calls((n) => [
      system(`${passage(n, 30)}\n${passage(n < 2 ? 90 : 90 + n, 30)}`),
      user(`${RULES}\n\nQ: ${question(n)}`),
    ]),
  ],
  'a list that grows': [
    'system_changed',
    SYSTEM,
    turns((n) => chat(`## Done\n- ${NAMES.slice(0, n + 1).join('\n- ')}\n\n${RULES}`, history(n))),
  ],
  'a count in the middle': [
    'system_changed',
    SYSTEM,
    turns((n) => chat(inMiddle(`(${9000 - n * 123} tokens remain)`), history(n))),
  ],
  'a quota in a tool': [
    'tools_changed',
    /^tools/,
    turns((n) => {
      const changing = tool('fares')
      changing.function.description += ` Quota left: ${50 - n}.`
      return chat(RULES, history(n), { tools: [tool('weather'), changing] })
    }),
  ],
  'the question first': ['varying_prefix', TURNS, calls((n) => [user(`${question(n)}\n\n${RULES}`)])],
  'the question in the first block': [
    'varying_prefix',
    TURNS,
    calls((n) => [system('Be kind.'), user([block(question(n)), block(RULES)])]),
  ],
  'passages in a turn that is acknowledged': [
    'varying_prefix',
    TURNS,
    calls((n) => [system('Be kind.'), user(passage(n, 60)), reply('Got it.'), user(`${RULES}\n\nQ: ${question(n)}`)]),
  ],
  'passages before examples': [
    'varying_prefix',
    TURNS,
    calls((n) => [system('Answer.'), user(passage(n, 40)), reply('Noted.'), ...asTurns(EXAMPLES), user(question(n))]),
  ],
  'passages before examples whose answers repeat': [
    'varying_prefix',
    TURNS,
    calls((n) => [system('Label.'), user(passage(n, 40)), reply('Noted.'), ...asTurns(LABELLED), user(question(n))]),
  ],
  'examples as turns, shuffled': [
    'content_reordered',
    TURNS,
    calls((n) => [system('Answer.'), ...asTurns(rotated(EXAMPLES, n)), user(question(n))]),
  ],
  'examples whose answers repeat, shuffled': [
    'content_reordered',
    TURNS,
    calls((n) => [system('Label.'), ...asTurns(rotated(LABELLED, n)), user(question(n))]),
  ],
  'examples as one line of JSON, shuffled': [
    'content_reordered',
    SYSTEM,
    calls((n) => [system(`Examples: ${JSON.stringify(rotated(EXAMPLES, n))}`), user(question(n))]),
  ],
}

const prices = await loadListPrices()

function sentTo(endpoint, requests) {
  return requests.map((request) => {
    const { body } = moveTo(endpoint, { ...request, model: MODELS[endpoint] })
    return endpoint === 'messages' ? placeMarkers(body, 'system-and-turn') : body
  })
}

async function lastReceipt(endpoint, bodies) {
  const meter = await createMeter({ termsFor: prices.termsFor })
  const receipts = []
  for (const body of bodies) receipts.push(await meter.record({ endpoint, body: JSON.stringify(body), tenant: 'a' }))
  await meter.close()
  return receipts.at(-1)
}

for (const [name, [cause, place, requests]] of Object.entries(BREAKERS)) {
  test(`${name}: a receipt, explain and replay name one cause, and the fix saves what it says`, async (t) => {
    for (const endpoint of Object.keys(MODELS)) {
      const bodies = sentTo(endpoint, requests)
      const fixed = []
      const report = await replay(bodies, { endpoint, onFixed: (line) => fixed.push(line) })
      const explained = await explain(bodies.at(-2), bodies.at(-1), { endpoint })
      for (const miss of [(await lastReceipt(endpoint, bodies)).miss, explained, report.findings[0]]) {
        t.is(miss?.cause, cause, endpoint)
        t.regex(miss.path, place, endpoint)
      }
      const { summary } = await replay(fixed)
      t.is(summary.cost, report.fixes.at(-1)?.cost, endpoint)
      t.true(summary.cacheRead > 0.65 * summary.input, endpoint)
    }
  })
}

test('examples that are picked for each question are no trimmed history', async (t) => {
  const picked = (n) => times(6, (at) => LABELLED[(n * 5 + at * (1 + (n % 2))) % LABELLED.length])
  const bodies = sentTo(
    'chat',
    calls((n) => [system(RULES), ...asTurns(picked(n)), user(question(n))]),
  )
  const causes = (await replay(bodies)).findings.map(({ cause }) => cause)
  t.deepEqual(
    [...causes, (await lastReceipt('chat', bodies)).missReason].filter((cause) => cause.startsWith('history')),
    [],
  )
})

test('a window that slides is trimmed history, also where the last turn loses a reminder', async (t) => {
  const bodies = times(6, (n) => {
    const window = history(n + 4).slice(-7)
    return chat(RULES, window.with(-1, user(`${window.at(-1).content} Be brief.`)))
  })
  t.is((await replay(bodies)).findings[0].cause, 'history_trimmed')
})

test('passages that happen to differ first at a date are no timestamp', async (t) => {
  const opening = (n) => (n < 2 ? `Filed 2026-03-0${n + 1}T10:00:00Z. ${handbook(150, 'filed')}` : '')
  const bodies = times(30, (n) => ({
    model: 'gpt-4o',
    messages: [user(`${opening(n)}${passage(n, 60)}\n\n${RULES}`)],
  }))
  t.deepEqual(
    (await replay(bodies)).findings.map(({ cause }) => cause),
    ['varying_prefix'],
  )
})

test('calls hours apart: the longer retention is offered where the model has it, and honoured', async (t) => {
  const hourly = (model, extra = {}) =>
    times(5, (n) => ({ request: chat(RULES, [user(question(n))], { model, ...extra }), time: n * 7_200_000 + 1.8e12 }))
  const { findings, fixes, summary } = await replay(hourly('gpt-5.4'))
  t.is(summary.cacheRead, 0)
  t.like(findings[0], { cause: 'expired', actionable: true })
  t.regex(findings[0].fix, /prompt_cache_retention/)
  const kept = await replay(hourly('gpt-5.4', { prompt_cache_retention: '24h' }))
  t.true(kept.summary.cacheRead > 0)
  t.is(kept.summary.cost, fixes.at(-1).cost)
  t.deepEqual((await replay(hourly('gpt-5-nano'))).fixes, [])
})

import test from 'ava'
import fc from 'fast-check'
import { Translation } from '../../src/relay/translation.ts'
import { cases } from '../support/cases.ts'
import { meterWith } from '../support/meters.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'
import { QUESTION } from './support/clients.ts'
import { DONE, eventsOf, SSE } from './support/engine.ts'

const meter = await meterWith({ price: { input: 3, output: 15 } })
const TRICKY = ['a', ' b', '"', '\\', '\\"', '\n', '\n\n', 'é', '中', '😀', '\ud83d', '\ude00', '\u2028', '{', '}', '']
const IMITATIONS = ['"},"finish_reason":"stop"}]}\n\ndata: ', '","reasoning":"', '[DONE]', '$1', 'content']
const text = fc.string({ unit: fc.constantFrom(...TRICKY, ...IMITATIONS), maxLength: 3 })
const run = fc.tuple(
  fc.constantFrom('content', 'reasoning', 'both', 'call', 'refusal'),
  fc.array(text, { maxLength: 12 }),
)
const FORMS = {
  plain: (choice) => ({ id: 'a', choices: [choice] }),
  usage: (choice, n) => ({ id: 'a', choices: [choice], usage: { prompt_tokens: 50, completion_tokens: n } }),
  timings: (choice, n) => ({
    choices: [choice],
    created: n >> 2,
    timings: { cache_n: 1, prompt_n: 49, predicted_n: n, predicted_ms: n / 3 },
  }),
  unknown: (choice, n) => ({ choices: [choice], content: 'a', at: n }),
}
const SPELLINGS = {
  compact: (json) => json,
  ascii: (json) => json.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
}

function streamOf({ runs, form, spelling, finishes }) {
  let [made, calls] = [0, 0]
  const deltas = runs.flatMap(([kind, texts]) => {
    if (kind === 'both') return texts.map((piece) => ({ reasoning: piece, reasoning_content: piece }))
    if (kind !== 'call') return texts.map((piece) => ({ [kind]: piece }))
    const index = calls++
    const fragments = [{ id: `id${index}`, function: { name: 'f', arguments: '{"a":"' } }]
    for (const piece of [...texts.map((one) => JSON.stringify(one).slice(1, -1)), '"}']) {
      fragments.push({ function: { arguments: piece } } as any)
    }
    return fragments.map((fragment) => ({ tool_calls: [{ index, ...fragment }] }))
  })
  const choices = deltas.map((delta) => ({ index: 0, delta, finish_reason: null }))
  if (finishes) choices.push({ index: 0, delta: {}, finish_reason: 'stop' })
  const events = choices.map(
    (choice) => `data: ${SPELLINGS[spelling](JSON.stringify(FORMS[form](choice, ++made)))}\n\n`,
  )
  return events.join('') + (finishes ? DONE : '')
}

async function relayed(endpoint, stream: string, sizes) {
  const body = { ...moveTo(endpoint, QUESTION).body, stream: true }
  const call = await meter.begin({ endpoint, body, tenant: 'acme', id: 'call', at: 0 })
  async function* chunks() {
    const bytes = Buffer.from(stream)
    for (let [at, turn] = [0, 0]; at < bytes.length; turn++) {
      const next = at + sizes[turn % sizes.length]
      yield bytes.subarray(at, next)
      at = next
      // The first output waits for a few promises, and what comes meanwhile is parsed.
      if (turn < 8) await new Promise(setImmediate)
    }
  }
  let receipt
  const reply = { statusCode: 200, headers: SSE, body: Object.assign(chunks(), { destroy() {} }) }
  const sent = await (await call.relay(reply, { onEnd: (outcome) => (receipt = outcome.receipt) })).text()
  const { tokens, cost, status, estimated } = receipt ?? {}
  const events = eventsOf(sent.replace(/"completed_at":\d+/g, '"completed_at":0').replaceAll('\u2028', '\\u2028'))
  return { events, names: sent.match(/^event: .*/gm), bill: { tokens, cost, status, estimated } }
}

test('spliced events and their bill equal the parsed ones, however the stream is cut', async (t) => {
  let spliced = 0
  const { addEvent } = Translation.prototype
  Translation.prototype.addEvent = function (event) {
    spliced++
    addEvent.call(this, event)
  }
  const streams = fc.record({
    runs: fc.array(run, { minLength: 1, maxLength: 4 }),
    form: fc.constantFrom(...Object.keys(FORMS)),
    spelling: fc.constantFrom(...Object.keys(SPELLINGS)),
    finishes: fc.boolean(),
  })
  const sizes = fc.array(fc.integer({ min: 1, max: 700 }), { minLength: 1, maxLength: 4 })
  const property = fc.asyncProperty(fc.constantFrom(...ENDPOINTS), streams, sizes, async (endpoint, meant, sizes) => {
    const stream = streamOf(meant)
    // An event that ends in CRLF is never spliced.
    t.deepEqual(await relayed(endpoint, stream, sizes), await relayed(endpoint, stream.replaceAll('\n', '\r\n'), sizes))
  })
  await fc.assert(property, { seed: 21, numRuns: cases(400) })
  t.true(spliced > cases(200), `${spliced} events were spliced`)
})

import { setImmediate, setTimeout } from 'node:timers/promises'
import test from 'ava'
import { meterWith, PRICE } from '../support/meters.ts'
import { ask, ENDPOINTS, handbook, moveTo } from '../support/requests.ts'
import { answerOf, begin, clients } from './support/clients.ts'
import {
  chunk,
  DONE,
  ending,
  eventsOf,
  finish,
  liveEngine,
  sse,
  streamed,
  text,
  USAGE,
  whole,
} from './support/engine.ts'

const LONG = ask(handbook(4000), 'May I?')

async function billed(model = {}) {
  const receipts: any[] = []
  const meter = await meterWith({ price: PRICE, ...model }, { onReceipt: (receipt) => receipts.push(receipt) })
  return { meter, receipts }
}

test('streamed and plain calls cost the same, and the client sees the receipt', async (t) => {
  const counts = { prompt_tokens: 4100, completion_tokens: 9 }
  const costs = new Set()
  for (const endpoint of ENDPOINTS) {
    for (const stream of [false, true]) {
      const { meter, receipts } = await billed()
      const reply = () =>
        stream ? streamed(sse(text('Hi'), ...ending('stop', counts))) : whole({ content: 'Hi' }, {}, { usage: counts })
      const first = await answerOf(meter, endpoint, stream, reply, LONG)
      const second = await answerOf(meter, endpoint, stream, reply, LONG)
      t.is(first.usage.cacheRead, 0)
      t.true(second.usage.cacheRead > 2000)
      t.like(receipts, [{ tokens: first.usage }, { tokens: second.usage, estimated: false }])
      costs.add(JSON.stringify(receipts.map(({ cost }) => cost)))
    }
  }
  t.is(costs.size, 1)
})

test('under upstream counts, a stream’s hit is billed as the plain one is', async (t) => {
  const { meter, receipts } = await billed({ cachedFrom: 'upstream' })
  const counts = { prompt_tokens: 1816, completion_tokens: 1 }
  const usage = { ...counts, prompt_tokens_details: { cached_tokens: 1792 } }
  const timings = { cache_n: 1792, prompt_n: 24 }
  await answerOf(meter, 'chat', false, () => whole({ content: 'Hi' }, {}, { usage }))
  await answerOf(meter, 'chat', true, () => streamed(sse(text('Hi'), ...ending('stop', usage))))
  await answerOf(meter, 'chat', true, () => streamed(sse(text('Hi'), finish('stop', { usage: counts, timings }))))
  for (const receipt of receipts) t.like(receipt, { tokens: { input: 1816, cacheRead: 1792 }, cost: receipts[0].cost })
  await answerOf(meter, 'chat', true, () =>
    streamed(sse(text('Hi'), ...ending('stop', { ...counts, prompt_tokens_details: null }))),
  )
  // This engine has been seen to count, so no count is 0.
  t.is(receipts[3].reported.cacheRead, 0)
})

const MARKED = {
  model: 'model',
  max_tokens: 9,
  system: [{ type: 'text', text: handbook(2000), cache_control: { type: 'ephemeral', ttl: '1h' } }],
  messages: [
    { role: 'user', content: 'Hi' },
    { role: 'user', content: [{ type: 'text', text: handbook(900), cache_control: { type: 'ephemeral' } }] },
  ],
}
const COUNTS = ['input_tokens', 'cache_read_input_tokens', 'cache_creation_input_tokens', 'output_tokens']
/** The SDK's rule, and the two that are reported of Claude Code. */
const MERGES = [(early, late) => late ?? early, (early, late) => late || early, Math.max]

test('every way of merging Messages usage ends at the receipt', async (t) => {
  const cached = { prompt_tokens_details: { cached_tokens: 9900 }, prompt_tokens: 10_000 }
  const written = { prompt_tokens_details: { cached_tokens: 0, cache_write_tokens: 16_813 }, prompt_tokens: 16_816 }
  for (const [model, counts, expected] of [
    [{ cache: 'explicit' }, { prompt_tokens: 2500 }, [0, 0, 2500, 1]],
    [{ cachedFrom: 'upstream' }, cached, [100, 9900, 0, 1]],
    [{ cache: 'explicit', cachedFrom: 'upstream' }, written, [3, 0, 16_813, 1]],
  ] as const) {
    const { meter, receipts } = await billed(model)
    const call = await begin(meter, 'messages', { ...MARKED, stream: true })
    const reply = streamed(sse(text('Hi'), ...ending('stop', { ...counts, completion_tokens: 1 })), [50])
    const events = eventsOf(await (await call.relay(reply)).text())
    const [early, late] = [events[0].message.usage, events.at(-2).usage]
    for (const merge of MERGES)
      t.deepEqual(
        COUNTS.map((key) => merge(early[key], late[key])),
        [...expected],
      )
    t.deepEqual(late, receipts[0].usage)
    t.deepEqual(early.cache_creation, 'cache' in model ? null : late.cache_creation)
  }
})

test('with the prompt’s count in the first chunk, the SDK ends at the receipt’s writes by lifetime', async (t) => {
  const usage = { prompt_tokens: 2500, completion_tokens: 1 }
  for (const running of [{ usage }, { timings: { cache_n: 7, prompt_n: 2493, predicted_n: 1 } }]) {
    const { meter, receipts } = await billed({ cache: 'explicit' })
    const { anthropic } = clients(meter, (request) => {
      t.like(request, { stream_options: { continuous_usage_stats: true }, timings_per_token: true })
      return streamed(sse(chunk({ content: 'Hi' }, {}, running), ...ending('stop', usage)), [50])
    })
    const message = await anthropic.messages.stream(MARKED as any).finalMessage()
    t.deepEqual(message.usage, receipts[0].usage)
    t.true(Object.values(message.usage.cache_creation as object).every((tokens) => tokens > 500))
  }
})

test('without a usable count from the engine, our own is billed as an estimate', async (t) => {
  const { meter, receipts } = await billed()
  const count = async (text) => (await meter.tokenize({ text })).length
  const [reasoning, answer] = [await count('Let me think.'), await count('It is four.')]
  for (const usage of [undefined, { prompt_tokens: 0, completion_tokens: 0 }, { prompt_tokens: -1 }, 'none']) {
    await answerOf(meter, 'chat', false, () =>
      whole({ reasoning: 'Let me think.', content: 'It is four.' }, {}, { usage }),
    )
    const receipt = receipts.at(-1)
    t.like(receipt, { estimated: true, reported: { input: null } })
    t.like(receipt.tokens, { input: receipt.promptTokens, output: reasoning + answer, reasoning })
  }
})

for (const endpoint of ENDPOINTS) {
  test(`${endpoint}: a client that leaves stops the engine and is billed once`, async (t) => {
    const { meter, receipts } = await billed()
    for (const how of ['cancel', 'signal']) {
      const [engine, client] = [liveEngine(), new AbortController()]
      let onEnd
      const ended = new Promise((resolve) => (onEnd = resolve))
      const call = await begin(meter, endpoint, { stream: true })
      engine.send(text('one two three'))
      const reader = ((await call.relay(engine.reply, { signal: client.signal, onEnd })).body as any).getReader()
      t.regex(Buffer.from((await reader.read()).value).toString(), /one two three/)
      await (how === 'cancel' ? reader.cancel() : client.abort())
      t.like(await ended, { left: true, error: undefined })
      t.true(engine.cancelled)
      t.like(receipts.pop(), { estimated: true, tokens: { input: call.promptTokens, output: 3 } })
      t.is(receipts.length, 0)
    }
  })

  test(`${endpoint}: the prefix is readable once the reply begins, and the end waits for the receipt`, async (t) => {
    let release
    const meter = await meterWith({}, { onReceipt: () => new Promise((resolve) => (release = resolve)) })
    const engine = liveEngine()
    const relaying = (await begin(meter, endpoint, { stream: true }, LONG)).relay(engine.reply)
    await setImmediate()
    t.is((await begin(meter, endpoint, {}, LONG)).matchedTokens, 0)
    engine.send(text('Hi'))
    const response = await relaying
    t.true((await begin(meter, endpoint, {}, LONG)).matchedTokens > 0)

    const got: Uint8Array[] = []
    const body = () => Buffer.concat(got).toString()
    const reading = (response.body as any).pipeTo(new WritableStream({ write: (bytes) => void got.push(bytes) }))
    engine.send(...ending())
    while (!release) await setImmediate()
    await setTimeout(5)
    const END = /"stop"|\[DONE\]|response\.completed|message_delta/
    t.notRegex(body(), END)
    release()
    await reading
    t.regex(body(), END)
  })
}

test('a client that leaves before the engine answers owes nothing', async (t) => {
  const { meter, receipts } = await billed()
  const unsent = await (await begin(meter, 'chat')).relay(Promise.reject(new Error('aborted')), {
    signal: AbortSignal.abort(),
  })
  t.deepEqual([unsent.status, receipts.length], [499, 0])

  const client = new AbortController()
  const waiting = setTimeout(60_000, whole({}), { signal: client.signal })
  const relaying = (await begin(meter, 'chat')).relay(waiting, { signal: client.signal })
  client.abort()
  t.is((await relaying).status, 499)
  t.deepEqual(receipts, [])

  const answering = setTimeout(20).then(() => liveEngine().reply)
  await (await begin(meter, 'chat', { stream: true })).relay(answering, { signal: AbortSignal.timeout(1) })
  t.deepEqual(receipts, [])
})

test('a warm-up stores the prefix, and neither shows nor bills its one token', async (t) => {
  const { meter, receipts } = await billed()
  const { anthropic } = clients(meter, ({ max_tokens }) => {
    t.is(max_tokens, 1)
    return streamed(sse(text('Hi'), finish('length', { usage: USAGE }), DONE))
  })
  const message = await anthropic.messages.create({ ...moveTo('messages', LONG).body, max_tokens: 0 })
  t.deepEqual([message.content, message.stop_reason, receipts[0].tokens.output], [[], 'max_tokens', 0])
  t.true((await begin(meter, 'chat', {}, LONG)).matchedTokens > 0)
})

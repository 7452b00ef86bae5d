import test from 'ava'
import { errorReply } from '../../src/protocols/errors.ts'
import { meterWith } from '../support/meters.ts'
import { ask, ENDPOINTS, handbook } from '../support/requests.ts'
import { answerOf, begin } from './support/clients.ts'
import {
  called,
  calls,
  chunk,
  DONE,
  ending,
  eventsOf,
  finish,
  liveEngine,
  sse,
  streamed,
  text,
  whole,
} from './support/engine.ts'

const LONG = ask(handbook(2500), 'May I?')
const failing = (status, error, headers = {}) => Response.json({ error }, { status, headers })
const isFailure = (event) => event.type === 'response.failed' || 'error' in event
const SUCCESS = /\[DONE\]|"finish_reason":"|response\.completed|message_stop/

const EARLY: Record<string, [() => Response | Promise<Response>, number, RegExp]> = {
  'a refused request': [() => failing(400, { message: 'bad schema' }), 400, /bad schema/],
  'a bare error object': [
    () => Response.json({ object: 'error', message: 'too hot' }, { status: 422 }),
    400,
    /too hot/,
  ],
  'a refused key': [() => failing(401, { message: 'key sk-secret is wrong' }), 502, /gateway's credentials/],
  'an unknown model': [() => failing(404, 'model not found'), 502, /model not found/],
  'a proxy’s page': [() => new Response('<html>secret</html>', { status: 502 }), 502, /status 502/],
  'no connection': [() => Promise.reject(new Error('ECONNREFUSED secret')), 502, /connection to the engine/],
  'a timeout': [() => Promise.reject(new DOMException('secret', 'TimeoutError')), 504, /in time/],
  'an error with status 200': [() => failing(200, { message: 'out of memory' }), 502, /out of memory/],
  'a reply without choices': [() => Response.json({ choices: [] }), 502, /no reply/],
  'an empty stream': [() => streamed(DONE), 502, /no reply/],
  'an error frame': [() => streamed(sse({ error: { message: 'bad grammar', code: 400 } }, DONE)), 400, /bad grammar/],
  'a comment and an error field': [
    () => streamed(sse(': ping\n\n', 'error: {"message":"slot lost"}\n\n', DONE), [3]),
    502,
    /slot lost/,
  ],
}

for (const [name, [reply, status, message]] of Object.entries(EARLY)) {
  test(`${name} is an HTTP error that bills and caches nothing`, async (t) => {
    const meter = await meterWith({}, { onReceipt: () => t.fail('billed') })
    for (const endpoint of ENDPOINTS) {
      for (const stream of [false, true]) {
        const call = await begin(meter, endpoint, { stream }, LONG)
        t.is(call.matchedTokens, 0)
        const response = await call.relay(reply())
        const body: any = await response.json()
        t.deepEqual([response.status, body.type], [status, endpoint === 'messages' ? 'error' : undefined])
        t.regex(body.error.message, message)
        t.notRegex(body.error.message, /secret/)
      }
    }
  })
}

const LATE: Record<string, [(engine) => void, RegExp]> = {
  'closes during reasoning': [(engine) => engine.close(), /before its reply was finished/],
  'closes within an event': [
    (engine) => [engine.send('data: {"choi'), engine.close()],
    /before its reply was finished/,
  ],
  'loses its connection': [(engine) => engine.break(), /connection to the engine/],
  'sends two error frames': [(engine) => engine.send({ error: { message: 'oom' } }, { error: 'again' }, DONE), /oom/],
  'sends an error event': [(engine) => engine.send('event: error\ndata: oom\n\n'), /oom/],
  'sends an error field': [(engine) => engine.send('error: {"message":"oom"}\n\n', DONE), /oom/],
  'sends broken JSON': [(engine) => engine.send('data: {"choi\n\n', ...ending()), /not JSON/],
  'aborts the request': [(engine) => engine.send(finish('abort'), DONE), /abort/],
  'never names a call': [(engine) => engine.send(calls(called(0, 'a', '', '{}')), ...ending()), /without a name/],
}

for (const [name, [fail, message]] of Object.entries(LATE)) {
  test(`an engine that ${name} gives one error event and one receipt`, async (t) => {
    for (const endpoint of ENDPOINTS) {
      const receipts: any[] = []
      const meter = await meterWith({}, { onReceipt: (receipt) => receipts.push(receipt) })
      const engine = liveEngine()
      engine.send(chunk({ reasoning: 'Let me' }))
      const response = await (await begin(meter, endpoint, { stream: true })).relay(engine.reply)
      fail(engine)
      const body = await response.text()
      const events = eventsOf(body)
      t.deepEqual(events.filter(isFailure), [events.at(-1)])
      t.regex((events.at(-1).response ?? events.at(-1)).error.message, message)
      t.notRegex(body, SUCCESS)
      t.is(receipts.length, 1)
      t.true(receipts[0].tokens.output >= 2)
    }
  })
}

test('each SDK raises a failure in mid-stream with the engine’s message', async (t) => {
  const meter = await meterWith()
  for (const endpoint of ENDPOINTS) {
    const reply = () => streamed(sse(text('Hi'), { error: { message: 'out of memory' } }, DONE))
    await t.throwsAsync(answerOf(meter, endpoint, true, reply), { message: /out of memory/ })
  }
})

test('a connection that breaks after the finish reason still gives the reply', async (t) => {
  const engine = liveEngine()
  engine.send(text('Hi'), finish())
  const response = await (await begin(await meterWith(), 'messages', { stream: true })).relay(engine.reply)
  engine.break()
  t.is(eventsOf(await response.text()).at(-1).type, 'message_stop')
})

test('a receipt that cannot be delivered gives one error and no success', async (t) => {
  const meter = await meterWith({}, { onReceipt: () => Promise.reject(new Error('disk /secret is full')) })
  for (const endpoint of ENDPOINTS) {
    const outcomes: any[] = []
    const options = { onEnd: (outcome) => outcomes.push(outcome), onResponse: () => t.fail('stored') }
    const plain = await (await begin(meter, endpoint)).relay(whole({ content: 'Hi' }), options)
    t.is(plain.status, 500)
    const call = await begin(meter, endpoint, { stream: true })
    const body = await (await call.relay(streamed(sse(text('Hi'), ...ending())), options)).text()
    t.is(eventsOf(body).filter(isFailure).length, 1)
    t.notRegex(body, SUCCESS)
    t.notRegex(body + (await plain.text()), /secret/)
    t.deepEqual(
      outcomes.map(({ error }) => /secret/.test(error.cause.message)),
      [true, true],
    )
  }
})

test('clients get the codes and words that they act on', async (t) => {
  const meter = await meterWith()
  const relayed = async (endpoint, reply) => (await begin(meter, endpoint)).relay(reply)
  const overflow = () => failing(400, { message: 'the request exceeds the available context size' })
  t.like(await (await relayed('responses', overflow())).json(), { error: { code: 'context_length_exceeded' } })
  t.regex(await (await relayed('messages', overflow())).text(), /"prompt is too long/)
  const blind = await relayed('chat', failing(500, { message: 'image input is not supported - hint: mmproj' }))
  t.is(blind.status, 400)
  const busy = await relayed('messages', failing(429, 'busy', { 'retry-after': '7' }))
  t.deepEqual([busy.status, busy.headers.get('retry-after')], [429, '7'])
  t.like(await busy.json(), { error: { type: 'rate_limit_error' } })

  const refusal = async (endpoint, fields) => {
    const call = await begin(meter, endpoint, fields)
    return JSON.parse(
      errorReply(
        endpoint,
        t.throws(() => call.engineBody()),
      ).body,
    ).error
  }
  const thread = { type: 'continue', previous_message_id: 'msg_1' }
  t.like(await refusal('messages', { thread }), { details: { error_code: 'thread_unsupported_request' } })
  t.like(await refusal('responses', { previous_response_id: 'resp_1' }), { code: 'previous_response_not_found' })
  t.notRegex(errorReply('chat', new Error('secret')).body, /secret/)
})

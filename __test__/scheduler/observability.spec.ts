import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { hello, PATHS } from '../gateway/support.ts'
import { startEngine, startStream } from '../support/engine.ts'
import { failWith, openFleet } from './support.ts'

const slowly = (_, response) => {
  startStream(response)
  return sleep(60, { content: 'Yes.' })
}

test.serial('the replica and the waits are in receipts and metrics, for admins alone', async (t) => {
  const { engines, status, json, send, metrics, keyFor } = await openFleet(t, 2, { engine: { script: slowly } })
  const [{ url }, key] = [engines[0], await keyFor('acme')]
  await status(hello('chat', { stream: true }), { key })
  const [entry] = (await json('/admin/usage')).data
  t.is(entry.replica, url)
  t.true(entry.queueMs >= 0 && entry.firstTokenMs >= entry.queueMs + 55)
  t.regex(await (await send('/admin/usage?format=csv')).text(), /replica,queue_ms,first_token_ms/)
  for (const path of ['/v1/usage', `/v1/usage/${entry.id}`, '/v1/usage?format=csv']) {
    const text = await (await send(path, undefined, { key })).text()
    t.true(text.includes(entry.id))
    t.notRegex(text, /replica|queue|first_?token|127\.0\.0\.1/i)
  }
  const lines = (await metrics()).split('\n')
  for (const line of [
    `queue_seconds_count{url="${url}"} 1`,
    `time_to_first_token_seconds_bucket{le="0.04",url="${url}",stream="true"} 0`,
    `time_to_first_token_seconds_count{url="${url}",stream="true"} 1`,
    `replica_open_calls{url="${url}"} 0`,
    `replica_queued_calls{url="${url}"} 0`,
    `replica_cache_used_tokens{url="${url}"} 0`,
  ]) {
    t.true(lines.includes(`cachemeter_${line}`), line)
  }
})

test.serial("with the OTEL variables, each call is a GenAI span under its caller's", async (t) => {
  const exported: any[] = []
  const collector = await startEngine({
    routes: { '/v1/traces': ({ body }) => exported.push(...body.resourceSpans) && {} },
  })
  t.teardown(() => collector.close())
  Object.assign(process.env, {
    OTEL_EXPORTER_OTLP_ENDPOINT: new URL(collector.url).origin,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
    OTEL_SERVICE_NAME: 'front-door',
  })
  const { gateway, engines, send, receipts } = await openFleet(t, 1, { engine: { script: slowly } })
  const [traceId, parentSpanId] = ['0af7651916cd43dd8448eb211c80319c', 'b7ad6b7169203331']
  const call = async (flags) => {
    const headers = { traceparent: `00-${traceId}-${parentSpanId}-${flags}` }
    await (await send(PATHS.messages, hello('messages', { stream: true }), { headers })).text()
  }
  await call('01')
  await call('00')
  engines[0].script = failWith(500)
  await call('01')
  const [receipt] = await receipts()
  await gateway.close()

  const valuesOf = ({ attributes }) =>
    Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]))
  const spans = exported.flatMap(({ scopeSpans }) => scopeSpans[0].spans)
  t.like(valuesOf(exported[0].resource), { 'service.name': 'front-door' })
  t.like(spans, [{ name: 'chat model', kind: 3, traceId, parentSpanId }, { status: { code: 2 } }])
  t.is(spans.length, 2, 'a trace that its caller did not sample is left out')
  t.like(valuesOf(spans[0]), {
    'gen_ai.operation.name': 'chat',
    'gen_ai.response.id': receipt.id,
    'gen_ai.response.time_to_first_chunk': receipt.firstTokenMs / 1000,
    'gen_ai.usage.input_tokens': receipt.tokens.input,
    'gen_ai.usage.output_tokens': receipt.tokens.output,
    'server.address': '127.0.0.1',
  })
  t.is(valuesOf(spans[1])['error.type'], 'upstream_error')
  t.notRegex(JSON.stringify(exported), /Be brief|Hello/)
})

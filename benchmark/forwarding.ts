// What forwarding costs in the process, beside what a bare proxy does to the same bytes.
import type { MeteredCall } from '../src/meter/call.ts'
import { CacheMeter } from '../src/meter/meter.ts'
import { benchmarkArguments, loadConversations, requestsOf } from './support/corpus.ts'
import { printRows, type Row } from './support/table.ts'

const settings = benchmarkArguments()
const ROUNDS = settings.quick ? 3 : 41
const BATCH = 20
const CHUNKS = 200

const meter = await CacheMeter.open({})
const begin = (endpoint: 'chat' | 'responses' | 'messages', body: object): Promise<MeteredCall> =>
  meter.begin({ endpoint, body, tenant: 'acme' })

/** Times the two jobs in turn. Each round's `prepare` is not timed. */
async function compare<T>(
  work: string,
  prepare: () => Promise<T>,
  ours: (prepared: T) => unknown,
  [name, theirs]: [string, () => unknown],
): Promise<Row> {
  const samples: [number[], number[]] = [[], []]
  for (let round = 0; round < ROUNDS; round++) {
    const batch = await Promise.all(Array.from({ length: BATCH }, prepare))
    for (const [side, job] of [ours, theirs].entries()) {
      const start = performance.now()
      for (const prepared of batch) await job(prepared)
      samples[side]?.push(((performance.now() - start) * 1000) / BATCH)
    }
  }
  return {
    work,
    ours: { name: '', unit: 'µs', samples: samples[0] },
    against: { name, unit: 'µs', samples: samples[1] },
  }
}

const rows: Row[] = []
const requests = loadConversations(settings).map((conversation) => requestsOf(conversation))
const texts = requests.flatMap((turns) => turns.filter((_, turn) => turn % 4 === 0)).map((body) => JSON.stringify(body))
for (const kilobytes of [4, 100]) {
  const distance = (text: string): number => Math.abs(text.length - kilobytes * 1000)
  const nearest = texts.reduce((best, text) => (distance(text) < distance(best) ? text : best))
  const narrow = nearest.replace(/[\u0080-\uffff]/g, '?')
  for (const [label, text] of Object.entries({ ASCII: narrow, 'not Latin-1': narrow.replaceAll(' the ', ' 的 ') })) {
    const bytes = Buffer.from(text)
    const parsed = JSON.parse(text)
    const work = `engineBody, ${Math.round(bytes.length / 1000)} KB, ${label}`
    const serialise = (): Buffer => Buffer.from(JSON.stringify(parsed))
    rows.push(
      await compare(
        work,
        () => begin('chat', bytes),
        (call) => call.engineBody(),
        ['JSON.stringify', serialise],
      ),
    )
  }
}

const envelope = { id: 'chatcmpl-1', object: 'chat.completion.chunk', created: 1, model: 'model' }
const usage = { prompt_tokens: 20, completion_tokens: CHUNKS, total_tokens: 20 + CHUNKS }
const chunks = [
  ...Array.from({ length: CHUNKS }, (_, n) => ({ choices: [{ index: 0, delta: { content: ` word${n}` } }] })),
  { choices: [{ index: 0, delta: {}, finish_reason: 'stop' }], usage },
].map((chunk) => JSON.stringify({ ...envelope, ...chunk }))
const events = [...chunks, '[DONE]'].map((data) => Buffer.from(`data: ${data}\n\n`))
const message = { role: 'assistant', content: 'A short answer of a line or two. '.repeat(5) }
const whole = JSON.stringify({ ...envelope, choices: [{ index: 0, message, finish_reason: 'stop' }], usage })
const EVENT_STREAM = { 'content-type': 'text/event-stream' }
const roundTrip = (json: string): string => JSON.stringify(JSON.parse(json))

async function* oneByOne(): AsyncGenerator<Buffer> {
  yield* events
}

async function relayStream(call: MeteredCall): Promise<void> {
  const response = await call.relay(new Response(ReadableStream.from(oneByOne()), { headers: EVENT_STREAM }))
  if (!response.ok) throw new Error(await response.text())
  await response.arrayBuffer()
}

for (const endpoint of ['chat', 'responses', 'messages'] as const) {
  const body = { model: 'model', [endpoint === 'responses' ? 'input' : 'messages']: [{ role: 'user', content: 'Hi' }] }
  rows.push(
    await compare(
      `relay and settle a plain reply, ${endpoint}`,
      () => begin(endpoint, body),
      (call) => call.relay(new Response(whole, { headers: { 'content-type': 'application/json' } })),
      ['parse and stringify', () => roundTrip(whole)],
    ),
    await compare(
      `relay ${CHUNKS} chunks, ${endpoint}`,
      () => begin(endpoint, { ...body, stream: true }),
      relayStream,
      ['parse and stringify', () => chunks.map(roundTrip)],
    ),
  )
}
printRows('Forwarding', rows)
await meter.close()

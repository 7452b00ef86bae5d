import { sampleConversations } from '../../src/cli/bench/sample.ts'
import { sum } from '../../src/cli/bench/statistics.ts'
import {
  type BenchmarkArguments,
  loadConversations,
  requestsOf,
  type SampleConversation,
  SampleText,
} from '../support/corpus.ts'
import { median } from '../support/table.ts'
import { openWarmMeter } from './warm-meter.ts'

const TENANT = 'acme'
const HISTORY_TOKENS = 100_000

/** Each body is parsed afresh from bytes, as a gateway's is, and then metered. Both times are in milliseconds. */
async function timeBoth(
  bodies: Iterable<object>,
  meter: (body: object) => Promise<unknown>,
): Promise<{ parse: number[]; meter: number[] }> {
  const times = { parse: [] as number[], meter: [] as number[] }
  for (const body of bodies) {
    const text = Buffer.from(JSON.stringify(body)).toString()
    const start = performance.now()
    const parsed = JSON.parse(text)
    const middle = performance.now()
    await meter(parsed)
    times.meter.push(performance.now() - middle)
    times.parse.push(middle - start)
  }
  return times
}

/** Every sample adds a turn that was never seen to a history that was. Variant 1 has Chinese in each message. */
export async function followUp(variant: number, args: BenchmarkArguments): Promise<Record<string, number>> {
  const meter = await openWarmMeter({ maxThreads: 1 })
  const texts = loadConversations({ ...args, quick: false }).flatMap(({ messages }) =>
    messages.map(({ content }) => content),
  )
  const messages = [...new Set(texts)]
    .filter((text) => typeof text === 'string' && text !== '')
    .map((text, index) => ({
      role: index % 2 ? 'assistant' : 'user',
      content: variant ? `请看下文。${text}` : String(text).replace(/[\u0100-\uffff]/g, '?'),
    }))
  const history: object[] = []
  for (let tokens = 0; tokens < HISTORY_TOKENS; ) {
    const message = messages.shift() as { content: string }
    tokens += (await meter.tokenize({ text: message.content })).length
    history.push(message)
  }
  const bodies = Array.from({ length: args.quick ? 20 : 1000 }, () => ({
    model: 'any',
    messages: [...history, ...messages.splice(0, 2)],
  }))
  await meter.record({ endpoint: 'chat', body: { model: 'any', messages: history }, tenant: TENANT })

  const times = await timeBoth(bodies, async (body) => {
    const call = await meter.begin({ endpoint: 'chat', body, tenant: TENANT })
    await call.commit()
    if (call.matchedTokens < HISTORY_TOKENS - 1568) throw new Error('the history was not found')
  })
  return { parse: median(times.parse) * 1000, meter: median(times.meter) * 1000 }
}

/**
 * In variant 1 another meter has first been sent generated conversations, so V8 has compiled the code as it has in a
 * server. That meter shares only the tokenizer with this one.
 */
export async function everyTurn(variant: number, args: BenchmarkArguments): Promise<Record<string, number>> {
  const replay = async (conversations: SampleConversation[]): Promise<Record<string, number>> => {
    const meter = await openWarmMeter({ maxThreads: 1, models: { '*': { price: { input: 3.83, output: 19.12 } } } })
    const bodies = conversations.flatMap(requestsOf)
    const times = await timeBoth(bodies, (body) => meter.record({ endpoint: 'chat', body, tenant: TENANT }))
    await meter.close()
    return { parse: sum(times.parse), meter: sum(times.meter) }
  }
  if (variant === 1) await replay(sampleConversations(args.quick ? 2 : 500, 20))
  return replay(loadConversations(args))
}

/** The least that any exact meter does: it compares each message's text with the last request's, and tokenizes the new. */
export async function leastWork(_variant: number, args: BenchmarkArguments): Promise<Record<string, number>> {
  const meter = await openWarmMeter({ maxThreads: 1 })
  const earlier: unknown[] = []
  const times = await timeBoth(loadConversations(args).flatMap(requestsOf), async (body) => {
    const { messages } = body as SampleConversation
    let shared = 0
    while (shared < messages.length && messages[shared]?.content === earlier[shared]) shared++
    earlier.length = shared
    for (const { content } of messages.slice(shared)) {
      earlier.push(content)
      if (typeof content === 'string') await meter.tokenize({ text: content })
    }
  })
  return { parse: sum(times.parse), meter: sum(times.meter) }
}

/** Too quick to time one by one, so a thousand at a time. */
export async function smallRequest(_variant: number, { quick }: BenchmarkArguments): Promise<Record<string, number>> {
  const meter = await openWarmMeter({ models: { '*': { price: { input: 3.83, output: 19.12 } } } })
  const sample = new SampleText(1)
  const messages = [
    { role: 'system', content: sample.text(620) },
    { role: 'user', content: sample.text(180) },
  ]
  const text = Buffer.from(JSON.stringify({ model: 'any', messages })).toString()
  const usage = { prompt_tokens: 250, completion_tokens: 40 }
  const times = { parse: [] as number[], meter: [] as number[] }
  for (let batch = 0; batch < (quick ? 3 : 100); batch++) {
    const start = performance.now()
    const bodies: object[] = Array.from({ length: 1000 }, () => JSON.parse(text))
    const middle = performance.now()
    for (const body of bodies) await meter.record({ endpoint: 'chat', body, tenant: TENANT, usage })
    times.meter.push(performance.now() - middle)
    times.parse.push(middle - start)
  }
  return { parse: median(times.parse), meter: median(times.meter) }
}

import { type BenchmarkArguments, loadConversations, SampleText } from '../support/corpus.ts'
import { openWarmMeter } from './warm-meter.ts'

/** A body as `JSON.parse` gives it, whose one string is flat. */
function bodyOf(content: string): object {
  return JSON.parse(JSON.stringify({ model: 'any', messages: [{ role: 'user', content }] }))
}

/** The job's time and the longest gap between two turns of the event loop meanwhile, in milliseconds. */
async function watchLoop(job: () => Promise<unknown>): Promise<{ time: number; hold: number }> {
  const start = performance.now()
  let [last, hold] = [start, 0]
  const tick = (): void => {
    const now = performance.now()
    hold = Math.max(hold, now - last)
    last = now
  }
  const timer = setInterval(tick, 1)
  await job()
  tick()
  clearInterval(timer)
  return { time: last - start, hold }
}

function longText(args: BenchmarkArguments): string {
  const texts = loadConversations(args).flatMap(({ messages }) => messages.map(({ content }) => content ?? ''))
  return [...new Set(texts)].join('\n').slice(0, 4_000_000)
}

/** What a second core gives at best: the same text as two jobs that share nothing, one by one or both at once. */
export async function halves(atOnce: number, args: BenchmarkArguments): Promise<Record<string, number>> {
  const meter = await openWarmMeter({ maxThreads: atOnce })
  const text = longText(args)
  const [first, second] = [text.slice(0, text.length / 2), text.slice(text.length / 2)]
  globalThis.gc?.()
  const { time } = await watchLoop(async () => {
    const tokenizing = meter.tokenize({ text: first })
    if (atOnce === 1) await tokenizing
    await Promise.all([tokenizing, meter.tokenize({ text: second })])
  })
  return { speed: Buffer.byteLength(text) / 1000 / time }
}

export async function longPrompt(maxThreads: number, args: BenchmarkArguments): Promise<Record<string, number>> {
  const meter = await openWarmMeter({ maxThreads })
  const text = longText(args)
  const body = bodyOf(text)
  await meter.record({ endpoint: 'chat', body: bodyOf('So that no code is compiled meanwhile.'), tenant: 'acme' })
  globalThis.gc?.()
  const { time, hold } = await watchLoop(() => meter.record({ endpoint: 'chat', body, tenant: 'acme' }))
  return { speed: Buffer.byteLength(text) / 1000 / time, hold }
}

/** Memory is the highest resident size during the call, less the size before it. */
export async function growth(length: number): Promise<Record<string, number>> {
  const meter = await openWarmMeter({ maxThreads: 1 })
  const body = bodyOf(new SampleText(2).text(length))
  await meter.record({ endpoint: 'chat', body: bodyOf(new SampleText(3).text(300_000)), tenant: 'acme' })
  globalThis.gc?.()
  await new Promise((resolve) => setTimeout(resolve, 300))

  const before = process.memoryUsage.rss()
  let peak = before
  const sample = (): void => {
    peak = Math.max(peak, process.memoryUsage.rss())
  }
  const timer = setInterval(sample, 1)
  const { time } = await watchLoop(() => meter.record({ endpoint: 'chat', body, tenant: 'acme' }))
  sample()
  clearInterval(timer)
  return { time, memory: (peak - before) / 1e6 }
}

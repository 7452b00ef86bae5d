import { setTimeout as sleep } from 'node:timers/promises'
import { waitUntil } from '../../__test__/services/support/process.ts'
import type { InstantEngine } from './engine.ts'
import { sendFollowUps } from './load.ts'
import { type Contender, cpuTime, peakMemory } from './proxies.ts'
import type { Growing } from './requests.ts'

export interface Throughput {
  /** Requests a second, and microseconds of CPU a request, in each round. */
  readonly rates: number[]
  readonly cpu: number[]
  /** With the warm-up's. */
  answered: number
}

export interface Rounds {
  readonly rounds: number
  readonly roundMs: number
  readonly warmUpMs: number
}

/** Loads the proxies in turn, round after round, so that a slow moment of the machine falls on all alike. */
export async function measureThroughput(
  proxies: readonly (Contender | undefined)[],
  conversationsFor: () => readonly Growing[],
  { rounds, roundMs, warmUpMs }: Rounds,
): Promise<Throughput[]> {
  const results = proxies.map((): Throughput => ({ rates: [], cpu: [], answered: 0 }))
  const conversations = proxies.map(conversationsFor)
  for (let round = 0; round <= rounds; round++) {
    for (const [index, proxy] of proxies.entries()) {
      if (!proxy) continue
      const result = results[index] as Throughput
      const [started, cpuBefore] = [performance.now(), cpuTime(proxy)]
      const answered = await sendFollowUps(proxy, conversations[index] ?? [], round === 0 ? warmUpMs : roundMs)
      result.answered += answered
      if (round === 0) continue
      result.rates.push((answered * 1000) / (performance.now() - started))
      result.cpu.push((cpuTime(proxy) - cpuBefore) / answered)
    }
  }
  return results
}

/** The peak memory of a proxy that opens a stream for each conversation, `atOnce` at a time, and holds them all. */
export async function measureOpenStreams(
  proxy: Contender,
  engine: InstantEngine,
  conversations: readonly Growing[],
  { atOnce, holdMs }: { atOnce: number; holdMs: number },
): Promise<number> {
  engine.manner = 'hold'
  const answering: Promise<number>[] = []
  for (let open = 0; open < conversations.length; ) {
    const batch = conversations.slice(open, open + atOnce)
    open += batch.length
    answering.push(sendFollowUps(proxy, batch, 0))
    await Promise.race([...answering, waitUntil('streams to open', () => engine.held.size === open, 120_000)])
  }
  await sleep(holdMs)
  const megabytes = peakMemory(proxy)
  engine.finishHeld()
  await Promise.all(answering)
  return megabytes
}

/** A figure counts only if every answered request left a receipt, and follow-ups were billed as cached. */
export async function checkLedger({ port, headers }: Contender, answered: number): Promise<void> {
  const response = await fetch(`http://127.0.0.1:${port}/v1/usage/totals`, { headers })
  const { calls, tokens } = ((await response.json()) as { totals: { calls: number; tokens: { cacheRead: number } } })
    .totals
  if (calls !== answered) throw new Error(`${answered} requests were answered, but the ledger holds ${calls} receipts`)
  if (tokens.cacheRead === 0) throw new Error('No follow-up was billed as cached')
}

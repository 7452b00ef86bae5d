import { randomInt, randomUUID } from 'node:crypto'
import type { MissReason } from '../../src/billing/miss-reasons.ts'
import { Tariff } from '../../src/billing/tariff.ts'
import { presetFor } from '../../src/cache/presets.ts'
import { openDatabase } from '../../src/ledger/database/location.ts'
import type { ApiKey, Ledger, LedgerEntry } from '../../src/ledger/index.ts'
import { rollUp, STEP } from '../../src/ledger/receipts/roll-up.ts'
import { encodeReceipt } from '../../src/ledger/receipts/rows.ts'
import { writeReceipts } from '../../src/ledger/receipts/write.ts'
import { SPANS } from '../../src/ledger/reports/periods.ts'
import { writeUsage } from '../../src/protocols/usage/write.ts'
import type { Row } from '../support/table.ts'

export const DAYS = 30
const MODELS = Object.entries({
  'kimi-k3': { input: 3.83, output: 19.12 },
  'qwen3-coder': { input: 0.45, output: 1.8 },
  'deepseek-v4': { input: 0.56, output: 1.68 },
  'gpt-oss-120b': { input: 0.15, output: 0.6 },
}).map(([name, price]) => ({ name, tariff: new Tariff(price, presetFor('automatic', name)) }))
const MISSES: MissReason[] = ['first_seen', 'expired', 'system_changed', 'history_edited', 'tools_changed', 'evicted']

/** The earlier an item, the likelier. */
function skewed<T>(items: readonly T[]): T {
  return items[Math.floor(Math.random() ** 2 * items.length)] as T
}

/** Made-up receipts. Key, model and miss reason vary independently, which makes more totals than real traffic does. */
export class Traffic {
  readonly #keys: readonly ApiKey[]

  static async create(ledger: Ledger, tenants: number): Promise<Traffic> {
    const keys: ApiKey[] = []
    for (let index = 0; index < 2 * tenants; index++)
      keys.push(await ledger.createKey({ tenant: `tenant-${index >> 1}` }))
    return new Traffic(keys)
  }

  constructor(keys: readonly ApiKey[]) {
    this.#keys = keys
  }

  get largestTenant(): string {
    return this.#keys[0]?.tenant ?? ''
  }

  next(at: number): LedgerEntry {
    const [key, { name, tariff }, time] = [skewed(this.#keys), skewed(MODELS), Math.floor(at)]
    const missReason = Math.random() < 0.8 ? 'none' : skewed(MISSES)
    const input = randomInt(2000, 60_000)
    const cacheRead = missReason === 'none' ? input - randomInt(1600) : 0
    const counts = { input, cacheRead, cacheWrite: 0, cacheWriteByTtl: {}, output: randomInt(20, 1500), reasoning: 0 }
    return {
      // Ordered by time, as the meter's are.
      id: time.toString(16).padStart(13, '0') + randomUUID().slice(13),
      time,
      tenant: key.tenant,
      keyId: key.id,
      model: name,
      endpoint: 'chat',
      status: 'completed',
      labels: {},
      promptTokens: input,
      matchedTokens: cacheRead,
      tokens: { ...counts, billed: tariff.billedTokens(counts) },
      predicted: { cacheRead, cacheWrite: 0 },
      reported: { input, cacheRead: Math.random() < 0.02 ? 0 : cacheRead, cacheWrite: null },
      estimated: false,
      degraded: false,
      missReason,
      rates: tariff.rates,
      cost: tariff.cost(counts),
      usage: writeUsage('chat', counts),
    }
  }
}

/** A month of calls up to `end`, in order of time, rolled up as a gateway would have done meanwhile. */
export async function fill(location: string, traffic: Traffic, receipts: number, end: number): Promise<void> {
  const { database } = await openDatabase(location, false)
  const timeOf = (index: number): number => end - (1 - index / receipts) * DAYS * SPANS.day
  let writing: Promise<unknown> | undefined
  for (let done = 0; done < receipts; done += STEP) {
    const calls = Array.from({ length: STEP }, (_, index) => traffic.next(timeOf(done + index)))
    const json = `[${calls.map((entry) => encodeReceipt(entry, entry.keyId))}]`
    await writing
    writing = Promise.all([writeReceipts(database, database.db, json, STEP), rollUp(database)])
  }
  await writing
  while (await rollUp(database));
  await database.close()
}

export async function timed(work: string, rounds: number, run: () => Promise<unknown>): Promise<Row> {
  await run()
  const samples: number[] = []
  for (let round = 0; round < rounds; round++) {
    const start = performance.now()
    await run()
    samples.push(performance.now() - start)
  }
  return { work, ours: { name: '', unit: 'ms', samples } }
}

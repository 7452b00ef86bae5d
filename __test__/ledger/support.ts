import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import Big from 'big.js'
import { Tariff } from '../../src/billing/tariff.ts'
import { presetFor } from '../../src/cache/presets.ts'
import { openLedger } from '../../src/ledger/index.ts'
import { writeUsage } from '../../src/protocols/usage/write.ts'
import { compiled, scratchFolder } from '../support/cli.ts'

export const MARCH = Date.UTC(2026, 2, 1)
export const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000]

let made = 0

/** A receipt priced by the real tariff. `engine` is the engine's own cache count. */
export function receipt(changes: any = {}): any {
  const { input = 20_000, cacheRead = 18_000, written = 0, output = 812, engine = null, ...rest } = changes
  const { price = { input: 3.83, output: 19.12 }, endpoint = 'chat', ...fields } = rest
  const tariff = new Tariff(price ?? undefined, presetFor(written > 0 ? 'explicit' : 'automatic', 'any'))
  const cacheWriteByTtl = written > 0 ? { '5m': 0, '1h': written } : {}
  const counts = { input, cacheRead, cacheWrite: written, cacheWriteByTtl, output, reasoning: Math.floor(output / 2) }
  return {
    id: `call-${process.pid}-${++made}`,
    time: MARCH,
    tenant: 'acme',
    model: 'kimi-k3',
    endpoint,
    status: 'completed',
    labels: {},
    promptTokens: input + 7,
    matchedTokens: cacheRead + 3,
    tokens: { ...counts, billed: tariff.billedTokens(counts) },
    predicted: { cacheRead, cacheWrite: written },
    reported: { input, cacheRead: engine, cacheWrite: null },
    estimated: false,
    degraded: false,
    missReason: 'none',
    rates: tariff.rates,
    cost: tariff.cost(counts),
    usage: writeUsage(endpoint, counts),
    ...fields,
  }
}

/** Totals worked out the plain way, with another library's arithmetic. */
export function expectedTotals(receipts) {
  const count = (of) => receipts.reduce((sum, one) => sum + of(one), 0)
  const amount = (of) => receipts.reduce((sum, one) => (one.cost ? sum.plus(of(one)) : sum), new Big(0)).toFixed()
  const beyond = ({ tokens, reported }) =>
    reported.cacheRead === null ? 0 : Math.max(0, tokens.cacheRead - reported.cacheRead)
  const names = ['input', 'cacheRead', 'cacheWrite', 'output', 'reasoning', 'billed']
  return {
    calls: receipts.length,
    unpricedCalls: count(({ cost }) => (cost ? 0 : 1)),
    tokens: Object.fromEntries(names.map((name) => [name, count(({ tokens }) => tokens[name])])),
    cost: {
      total: amount(({ cost }) => cost.total),
      withoutCache: amount(({ cost }) => cost.withoutCache),
      saved: amount(({ cost }) => new Big(cost.withoutCache).minus(cost.total)),
    },
    unconfirmed: {
      tokens: count(beyond),
      discount: amount((one) => new Big(one.rates.input).minus(one.rates.cachedInput).times(beyond(one)).times('1e-6')),
    },
  }
}

export function scratchLedger(t) {
  return join(scratchFolder(t), 'usage.db')
}

/** A ledger that closes with the test. */
export async function open(t, location = ':memory:', options = {}) {
  const ledger = await openLedger(location, { spool: false, ...options })
  t.teardown(() => ledger.close())
  return ledger
}

export function appendAll(ledger, receipts, keyId: string | null = null) {
  return Promise.all(receipts.map((one) => ledger.append(one, one.keyId ?? keyId)))
}

export async function everything(ledger, filter = {}) {
  const entries: any[] = []
  for await (const page of ledger.scan(filter)) entries.push(...page)
  return entries
}

/** Waits for something that must happen. Ava's own timeout ends a wait in vain. */
export async function eventually(check) {
  while (!(await check())) await sleep(20)
}

/** Another process that writes without pause. `confirmed` holds the ids that it was told are durable. */
export function startWriter(t, ...args: string[]) {
  const script = compiled('__test__/ledger/writer-process.ts')
  const child = spawn(process.execPath, [script, ...args], {
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  const closed = once(child, 'close')
  const confirmed: string[] = []
  createInterface(child.stdout).on('line', (id) => confirmed.push(id))
  const kill = async () => {
    child.kill('SIGKILL')
    await closed
  }
  t.teardown(kill)
  async function confirmMore(count) {
    const target = confirmed.length + count
    await eventually(() => confirmed.length >= target || child.exitCode !== null)
    t.is(child.exitCode, null)
  }
  return { confirmed, confirmMore, kill }
}

// Overloads a gateway as one tenant, and measures a quiet tenant's latency and the gateway's peak memory. Linux only.
// Usage: node --import @oxc-node/core/register checks/overload.ts [--tokenizer=FOLDER] [NAME...], after a build.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { MARCH, MINUTE, receipt } from '../__test__/ledger/support.ts'
import { startGatewayProcess } from '../__test__/services/support/fleet.ts'
import { tempFolder } from '../__test__/services/support/process.ts'
import { InstantEngine } from '../benchmark/gateway/engine.ts'
import { openLedger } from '../src/ledger/index.ts'
import { CHAT, chat, LOADS, many, send } from './overload/loads.ts'

const CAP_MB = 1000
/** The heap that Node gives itself in a container of 1 GB. */
const HEAP = '--max-old-space-size=512'
const QUIET_EVERY_MS = 10
const WARM_UP_ROUNDS = 150
const PROMPT = chat('A quiet question. '.repeat(500))

const { values, positionals } = parseArgs({ allowPositionals: true, options: { tokenizer: { type: 'string' } } })
const upstream = { urls: [await new InstantEngine().listen()] }

/** Calls go out on time whether or not the last has been answered, so that a stall counts for each that it delays. */
async function p99Until(quiet, end: Promise<unknown>) {
  const timed = async () => {
    const started = performance.now()
    if ((await send(quiet, CHAT, PROMPT)) !== 200) throw new Error('the quiet tenant was refused')
    return performance.now() - started
  }
  const calls = [timed()]
  const timer = setInterval(() => calls.push(timed()), QUIET_EVERY_MS)
  await end
  clearInterval(timer)
  return Math.round((await Promise.all(calls)).sort((a, b) => a - b)[Math.floor(calls.length * 0.99)])
}

for (const name of positionals.length > 0 ? positionals : Object.keys(LOADS)) {
  const location = join(tempFolder('overload'), 'usage.db')
  const ledger = await openLedger(location)
  if (name === 'reports')
    await many(40_000, (n) => ledger.append(receipt({ tenant: 'loud', time: MARCH + n * MINUTE })))
  const models = { '*': { price: { input: 3.83, output: 19.12 }, tokenizer: values.tokenizer } }
  const { url, service } = await startGatewayProcess({ models, upstream, ledger: location }, [HEAP])
  const [quiet, loud] = await Promise.all(
    ['quiet', 'loud'].map(async (tenant) => ({ url, key: (await ledger.createKey({ tenant })).secret })),
  )
  for (let round = 0; round < WARM_UP_ROUNDS; round++) await many(16, () => send(quiet, CHAT, PROMPT))
  const alone = await p99Until(quiet, sleep(1500))
  // In a process of its own, so that making the load does not delay the quiet tenant's clock.
  const statuses = once(fork(new URL('overload/loads.ts', import.meta.url), [name, url, loud.key]), 'message')
  const p99 = await p99Until(quiet, statuses)
  const peak = Math.round(
    Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${service.pid}/status`, 'utf8'))[1]) * 1.024e-3,
  )
  const lost = (await ledger.totals({ tenant: 'quiet', missReason: 'evicted' })).calls
  const holds = p99 <= Math.max(3 * alone, alone + 50) && peak < CAP_MB && lost === 0
  console.log(
    `${holds ? 'ok  ' : 'FAIL'} ${name}: p99 ${p99} ms (${alone} alone), peak ${peak} MB, ${lost} quiet calls evicted, answered ${(await statuses)[0]}`,
  )
  if (!holds) process.exitCode = 1
  await Promise.all([service.stop(), ledger.close()])
}

// Kills a gateway with 50 open streams, again and again, and compares each receipt with what its client got.
// Usage: node --import @oxc-node/core/register checks/crashes.ts [alone|fleet] [ROUNDS], after a build.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { startGatewayProcess } from '../__test__/services/support/fleet.ts'
import { startPostgres } from '../__test__/services/support/postgres.ts'
import { tempFolder, waitUntil } from '../__test__/services/support/process.ts'
import { endless, openStream, TOKENS_A_SECOND } from '../__test__/services/support/streams.ts'
import { startValkey } from '../__test__/services/support/valkey.ts'
import { startEngine } from '../__test__/support/engine.ts'
import { openLedger } from '../src/ledger/index.ts'

const STREAMS = 50
const [mode = 'alone', rounds = '20'] = process.argv.slice(2)
const inFleet = mode === 'fleet'
const engine = await startEngine({ script: endless })
const location = inFleet ? await (await startPostgres()).createDatabase() : join(tempFolder('crashes'), 'usage.db')
const settings = {
  models: { model: { price: { input: 3.83, output: 19.12 } } },
  upstream: { urls: [engine.url] },
  store: inFleet ? (await startValkey()).url : undefined,
  ledger: location,
}
const nodes = await Promise.all(Array.from({ length: inFleet ? 3 : 1 }, () => startGatewayProcess(settings)))
const ledger = await openLedger(location, { spool: false })
const keys = [
  await ledger.createKey({ tenant: 'acme' }),
  await ledger.createKey({ tenant: 'acme', limits: { spend: '100' } }),
]

let shortest = 0
for (let round = 1; round <= Number(rounds); round++) {
  const { url, service } = nodes[round % nodes.length]
  const streams = await Promise.all(Array.from({ length: STREAMS }, (_, n) => openStream(url, keys[n % 2].secret)))
  await sleep(round % 5 === 0 ? 6000 : Math.random() * 3000)
  await service.kill()
  await Promise.all([service.start(), ...streams.map(({ ended }) => ended)])
  await waitUntil('the receipts', async () => (await ledger.totals()).calls >= round * STREAMS)
  assert.equal((await ledger.totals()).calls, round * STREAMS)
  for (const { id, tokens } of streams) {
    const receipt = await ledger.find(id)
    assert.ok(
      receipt?.estimated && receipt.tokens.output <= tokens,
      `${id}: billed ${receipt?.tokens.output} of ${tokens}`,
    )
    shortest = Math.max(shortest, (tokens - receipt.tokens.output) / TOKENS_A_SECOND)
  }
}
assert.ok(shortest <= 5, `a bill was short by ${shortest} s`)
console.log(`${mode}: ${Number(rounds) * STREAMS} streams, one receipt each, short by ${shortest} s at most`)
process.exit()

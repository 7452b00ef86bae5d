import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { openLedger } from '../../src/ledger/index.ts'
import { hello, MODELS, openGateway, PATHS, readRest, readUntil } from '../gateway/support.ts'
import { unzipped, version3, version3OpensWhole } from '../ledger/earlier-versions.ts'
import { scratchLedger } from '../ledger/support.ts'
import { times } from '../limits/support.ts'
import { scratchFolder } from '../support/cli.ts'
import { deltaFrame, startEngine, startStream } from '../support/engine.ts'
import { startGatewayProcess } from './support/fleet.ts'
import { query, startPostgres } from './support/postgres.ts'
import { waitUntil } from './support/process.ts'

const postgres = await startPostgres()
test.after.always(() => postgres.stop())

/** Two gateways, and an engine whose replies wait for `finish` and then count 1,000 tokens. */
async function openPair(t, location) {
  let finish
  const finished = new Promise((resolve) => (finish = resolve))
  const engine = await startEngine({
    async script({ body }, response) {
      if (body.stream) startStream(response)
      if (body.stream) response.write(deltaFrame({ content: 'So far' }))
      await finished
      return { content: 'Done.', usage: { prompt_tokens: 40, completion_tokens: 1000 } }
    },
  })
  const ledger = await openLedger(location, { spool: false })
  const { secret } = await ledger.createKey({ tenant: 'acme', limits: { spend: '10' } })
  const settings = { models: MODELS, upstream: { urls: [engine.url] }, ledger: location }
  const nodes = await Promise.all(times(2, () => startGatewayProcess(settings)))
  t.teardown(() => Promise.all([...nodes.map(({ service }) => service.kill()), engine.close(), ledger.close()]))
  const post = (stream) =>
    fetch(nodes[0].url + PATHS.chat, {
      method: 'POST',
      headers: { 'x-api-key': secret },
      body: JSON.stringify(hello('chat', { stream, max_tokens: 1000 })),
    })
  const streams = await Promise.all(times(5, async () => readUntil(await post(true), 'So far')))
  const count = async (status) => (await ledger.totals({ status })).calls
  async function endsExact(calls) {
    await waitUntil('the final receipts', async () => (await count('completed')) === calls)
    t.like(await ledger.totals(), { calls, tokens: { output: calls * 1000 } })
  }
  return { first: nodes[0].service, engine, post, streams, finish, count, endsExact }
}

test.serial(
  'calls that end while PostgreSQL is paused get their replies, and their exact receipts outlive a kill',
  async (t) => {
    const { first, engine, post, streams, finish, endsExact } = await openPair(t, await postgres.createDatabase())
    const plain = post(false)
    await waitUntil('the plain call', () => engine.requests.length === 6)
    await postgres.freeze()
    finish()
    t.is((await plain).status, 200)
    for (const stream of streams) t.regex(await readRest(stream), /\[DONE\]/)
    await first.kill()
    postgres.thaw()
    await endsExact(6)
  },
)

for (const kind of ['SQLite', 'PostgreSQL']) {
  test.serial(`${kind}: a gateway that was taken for dead replaces the estimates when it goes on`, async (t) => {
    const location = kind === 'SQLite' ? scratchLedger(t) : await postgres.createDatabase()
    const { first, streams, finish, count, endsExact } = await openPair(t, location)
    await sleep(2500)
    first.signal('SIGSTOP')
    await waitUntil('the recovery', async () => (await count('recovered')) === 5)
    first.signal('SIGCONT')
    finish()
    await Promise.all(streams.map(readRest))
    await endsExact(5)
  })
}

test.serial('a version 3 database opens whole, and its spool and open streams are billed', async (t) => {
  const [ledger, spool] = [await postgres.createDatabase(), scratchFolder(t)]
  await query(ledger, unzipped('version-3.sql.gz').toString())
  await version3OpensWhole(t, ledger)
  const [{ id }] = await query(ledger, 'select id from cachemeter_ledger')
  writeFileSync(join(spool, `${id}.db`), unzipped('version-3-spool.db.gz'))
  const { gateway } = await openGateway(t, { ledger, spool })
  await waitUntil('the receipts', async () => (await gateway.ledger.totals()).calls === version3.totals.calls + 3)
  t.like((await gateway.ledger.list()).entries.slice(0, 3), [
    { id: 'old-spooled-open', status: 'recovered', tokens: { output: 9 } },
    { id: 'old-spooled', status: null },
    { id: 'old-open', status: 'recovered', tokens: { output: 7 } },
  ])
})

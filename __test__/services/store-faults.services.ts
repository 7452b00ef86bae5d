import { setTimeout as sleep } from 'node:timers/promises'
import test from 'ava'
import { createMeter } from '../../index.ts'
import { openStore } from '../../src/cache/stores/open-store.ts'
import { commit, depth, lookup, MIB, newScope } from '../fleet/store-contract.ts'
import { handbook } from '../support/requests.ts'
import { waitUntil } from './support/process.ts'
import { startValkey, startValkeyCluster } from './support/valkey.ts'

process.env.CACHEMETER_SECRET = 'shared by every node'

async function start(t, args = []) {
  const valkey = await startValkey({ args })
  t.teardown(() => valkey.service.stop())
  return valkey
}

async function open(t, url) {
  const { store } = await openStore(url, 16 * MIB)
  t.teardown(() => store.close())
  return store
}

const BLOCKS = 'abcdefghijklmnopqrstuvwxyz'.repeat(4)
const recovery = (store) => waitUntil('the store to recover', () => commit(store, newScope(), BLOCKS))

const FAULTS = {
  killed: [({ service }) => service.kill(), ({ service }) => service.start()],
  frozen: [({ service }) => service.signal('SIGSTOP'), ({ service }) => service.signal('SIGCONT')],
  full: [({ call }) => call('CONFIG', 'SET', 'maxmemory', 1), ({ call }) => call('CONFIG', 'SET', 'maxmemory', 0)],
}

async function survives(t, url, node, [strike, mend]) {
  const [store, scope, changes] = [await open(t, url), newScope(), []]
  await recovery(store)
  await commit(store, scope, BLOCKS)
  store.watch((up) => changes.push(up))

  await strike(node)
  t.false(await commit(store, scope, `${BLOCKS}!`))
  const match = lookup(store, scope, `${BLOCKS}!?`)
  t.deepEqual(match, { depth: 105, ttlSeconds: 10, storedDepth: 105, degraded: true }, 'later calls do not wait at all')
  await t.throwsAsync(async () => store.clear({ tenant: 'other' }), { code: 'unavailable' })

  await mend(node)
  await recovery(store)
  t.deepEqual([changes[0], changes.at(-1)], [false, true])
  await commit(store, scope, `?${BLOCKS}`)
  t.is(await depth(await open(t, url), scope, `?${BLOCKS}`), 105)
}

for (const [name, fault] of Object.entries(FAULTS)) {
  test.serial(`with Valkey ${name}, the node's own index answers until it is back`, async (t) => {
    const valkey = await start(t)
    await survives(t, valkey.url, valkey, fault)
  })
}

test.serial('a cluster with one shard killed, frozen or full is survived too', async (t) => {
  const cluster = await startValkeyCluster()
  t.teardown(cluster.stop)
  for (const [shard, fault] of Object.values(FAULTS).entries())
    await survives(t, cluster.url, cluster.nodes[shard], fault)
})

test.serial('a silent primary is left for the replica that takes its place', async (t) => {
  const cluster = await startValkeyCluster(['--cluster-node-timeout', '1000', '--repl-diskless-sync-delay', '0'])
  t.teardown(cluster.stop)
  const [primary] = cluster.nodes
  await cluster.addReplica(primary)
  const [store, scope] = [await open(t, cluster.url), newScope()]
  await waitUntil('a commit', () => commit(store, scope, BLOCKS))
  await sleep(200)
  primary.service.signal('SIGSTOP')
  t.true((await lookup(store, scope, BLOCKS)).degraded)
  await recovery(store)
  t.deepEqual(await lookup(store, scope, BLOCKS), { depth: 104, ttlSeconds: 10, storedDepth: 104 })
})

test.serial('a write that was not stored is not billed, and the receipt says so', async (t) => {
  const valkey = await start(t)
  const meter = await createMeter({
    store: valkey.url,
    models: { '*': { cache: 'explicit', price: { input: 1, output: 1 } } },
  })
  t.teardown(() => meter.close())
  const request = (topic) => {
    const system = [{ type: 'text', text: handbook(2000, topic), cache_control: { type: 'ephemeral' } }]
    const body = { model: 'model', max_tokens: 1, system, messages: [{ role: 'user', content: 'Why?' }] }
    return { endpoint: 'messages', body, tenant: 'acme' } as const
  }
  const written = await meter.record(request('travel'))
  t.true(written.tokens.cacheWrite > 2000 && !written.degraded)

  const begunBefore = await meter.begin(request('leave'))
  valkey.service.signal('SIGSTOP')
  for (const receipt of [await begunBefore.settle(), await meter.record(request('pay'))]) {
    t.like(receipt, { degraded: true, tokens: { cacheRead: 0, cacheWrite: 0 } })
    t.is(receipt.cost.total, receipt.cost.withoutCache)
  }
  t.like(await meter.record(request('travel')), { degraded: true, tokens: { cacheRead: written.tokens.cacheWrite } })
  valkey.service.signal('SIGCONT')
  await waitUntil('a receipt that is not degraded', async () => !(await meter.record(request('travel'))).degraded)
})

test.serial('a busy event loop is not taken for a slow Redis', async (t) => {
  const [store, scope] = [await open(t, `${(await start(t)).url}?timeoutMs=100`), newScope()]
  await recovery(store)
  const matching = lookup(store, scope, 'abc')
  await new Promise((resolve) => setImmediate(resolve))
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500)
  t.falsy((await matching).degraded)
})

test.serial("a clear reaches the other nodes' own indexes", async (t) => {
  const valkey = await start(t)
  const [a, b] = [await open(t, valkey.url), await open(t, valkey.url)]
  const [cleared, kept] = [newScope(), newScope()]
  for (const scope of [cleared, kept]) await commit(a, scope, 'abc')
  await b.clear({ model: cleared.model })
  await sleep(2200)
  await valkey.service.kill()
  t.deepEqual([await depth(a, cleared, 'abc'), await depth(a, kept, 'abc')], [0, 3])
})

test.serial('a Valkey that came back empty learns the secret again', async (t) => {
  const valkey = await start(t)
  await open(t, valkey.url)
  await valkey.service.kill()
  await valkey.service.start()
  t.truthy(await waitUntil('the claim', () => valkey.call('GET', 'cm:{fleet}secret')))
})

test.serial('an entry that Valkey evicted ends the run', async (t) => {
  const valkey = await start(t)
  const [store, scope] = [await open(t, valkey.url), newScope()]
  await commit(store, scope, 'a')
  const [head] = await valkey.call('KEYS', 'cm:{??}i*')
  await commit(store, scope, 'abc')
  await valkey.call('DEL', head)
  t.is(await depth(store, scope, 'abc'), 0)
})

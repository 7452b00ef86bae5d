// One seeded run: a few gateways on one ledger, around midnight, with calls and faults at random.
import assert from 'node:assert/strict'
import { eventsAfter, latestCursor } from '../../src/ledger/accounts/events.ts'
import { migrate } from '../../src/ledger/database/migrations.ts'
import { SqliteDatabase } from '../../src/ledger/database/sqlite/database.ts'
import { Spool } from '../../src/ledger/receipts/spool.ts'
import { Server, Storage } from './database.ts'
import { openLedger, startGateway } from './gateway.ts'
import { checkAtRest, checkEveryStep, readReceipts } from './invariants.ts'
import { Process, seeded, Timeline } from './time.ts'

const MIDNIGHT = Date.UTC(2027, 0, 2)
const TRAFFIC_MS = 12_000
const RUN_LIMIT_MS = 240_000
const TENANTS = ['daily', 'keyed', 'free', 'prepaid']

const storage = new Storage()
const spoolFiles = [new Storage(), new Storage(), new Storage()]
await migrate(new SqliteDatabase(':memory:', true, () => storage.direct()), true)
for (const file of spoolFiles) await Spool.open(file.direct(), 'spool')

function empty(file: Storage) {
  file.run('rollback')
  for (const { name } of file.all("select name from sqlite_schema where type = 'table'")) {
    if (name === 'cachemeter_ledger') file.run('update cachemeter_ledger set totalled_seq = 0, key_revision = 0')
    else file.run(`delete from ${name}`)
  }
}

/** Throws if an invariant fails. It gives the statuses of the receipts, and how many calls were refused. */
export async function simulate(seed: number) {
  for (const file of [storage, ...spoolFiles]) empty(file)
  const random = seeded(seed)
  const start = MIDNIGHT - random.between(2000, 8000)
  const time = new Timeline(start)
  const world: any = {
    ...{ time, random, midnight: MIDNIGHT, remote: random.chance(0.7) },
    ...{ processes: [], calls: [], keys: [], budgets: [], gateways: [], credits: {}, events: new Map() },
    ...{ erasing: new Set(), erased: new Set(), onlyInMemory: new Set(), changed: false, unfinished: 0 },
    server: new Server(storage, time, random),
    spools: spoolFiles.map((file) => new Server(file, time, random)),
  }
  let checkedAt = -1
  const afterEachStep = () => {
    assert.ok(time.now - start < RUN_LIMIT_MS, 'the run never comes to rest')
    const writes = [storage, ...spoolFiles].reduce((all, file) => all + file.writes, 0)
    if (world.server.inTransaction || (writes === checkedAt && !world.changed)) return
    checkedAt = writes
    world.changed = false
    checkEveryStep(world)
  }

  const admin = await openLedger(world)
  persist(world, async () => {
    await setBudget(world, admin)
    world.cursor = await latestCursor(world.database)
    await credit(world, admin, 'first')
    const limits = { spend: String(random.between(20, 120)), concurrency: 4, requestsPerMinute: 40 }
    for (const tenant of TENANTS)
      world.keys.push(await admin.createKey({ tenant, limits: tenant === 'keyed' ? limits : null }))
  })
  await time.runUntil(() => world.unfinished === 0, afterEachStep)
  const sameMachine = random.chance(0.5)
  for (let slot = random.between(1, 3) - 1; slot >= 0; slot--) launch(world, slot, sameMachine)
  await time.runUntil(() => world.unfinished === 0, afterEachStep)

  const sometime = (task) => time.after(random.between(0, TRAFFIC_MS), task)
  for (let calls = random.between(6, 16); calls > 0; calls--) sometime(() => call(world))
  time.after(MIDNIGHT - time.now - random.between(0, 900), () => {
    for (let calls = random.between(0, 8); calls > 0; calls--) call(world, world.keys[0])
    time.after(random.between(500, 1500), () => call(world, world.keys[0]))
  })
  for (let faults = random.between(0, 4); faults > 0; faults--) sometime(() => random.pick(FAULTS)(world, admin))

  for (let calls = random.between(0, 8); calls > 0; calls--) sometime(() => call(world, world.keys[3]))
  for (let entries = random.between(0, 4); entries > 0; entries--) sometime(() => addEntry(world, admin))
  for (let reads = random.between(0, 3); reads > 0; reads--) sometime(() => persist(world, () => readEvents(world)))

  let lookedAt = time.now + TRAFFIC_MS
  await time.runUntil(() => {
    if (time.now < lookedAt + 500) return false
    lookedAt = time.now
    return isAtRest(world)
  }, afterEachStep)
  persist(world, () => readEvents(world))
  await time.runUntil(() => world.unfinished === 0, afterEachStep)
  checkAtRest(world)
  return {
    statuses: readReceipts(world).map(({ status }) => status),
    entries: storage
      .all('select kind, note from cachemeter_entries')
      .map(({ kind, note }) => (note ? 'adjustment' : kind)),
    refused: world.calls.filter((c) => c.refused).length,
  }
}

/** Tries again until it works, as an operator or a supervisor would. */
function persist(world, work) {
  world.unfinished++
  const attempt = () =>
    work().then(
      () => world.unfinished--,
      () => world.time.after(500, attempt),
    )
  attempt()
}

function launch(world, slot, sameMachine) {
  // A new container has the old one's spool, and cannot see whether its process is gone.
  const machine = { name: sameMachine ? 'one' : `machine ${world.processes.length} ${slot}`, spool: String(slot) }
  persist(world, async () => {
    const process = new Process()
    try {
      world.gateways[slot] = { ...(await startGateway(world, process, machine)), process, slot, sameMachine }
    } catch (error) {
      process.dead = true
      throw error
    }
  })
}

async function setBudget(world, admin) {
  // The decimals tell one budget from another.
  const spend = `${world.random.between(10, 90)}.0${world.budgets.length + 1}`
  const committed = world.server.inTransaction ? [] : readReceipts(world)
  const before = new Set(committed.filter(({ status }) => status !== 'recovered').map(({ id }) => id))
  world.budgets.push({ tenant: 'daily', spend, before })
  await admin.updateTenant('daily', { limits: { spend, period: 'day' } })
}

/** A payment's event may come any number of times. */
function credit(world, admin, reference) {
  world.credits[reference] ??= world.random.between(5, 60)
  return admin.addCredit('prepaid', { amount: world.credits[reference], reference })
}

/** A top-up, or the refund of a call of the prepaid tenant, which is made as soon as that has a receipt of any kind. */
function addEntry(world, admin) {
  const { pick, chance } = world.random
  if (world.erasing.has('prepaid')) return
  const reference = pick(['first', 'second', 'third'])
  if (chance(0.4)) return persist(world, () => credit(world, admin, reference))
  const streams = world.calls.filter(({ tenant, received }) => tenant === 'prepaid' && received > 0)
  const { id } = pick(streams.filter(({ over }) => !over)) ?? pick(streams) ?? {}
  if (id) refund(world, admin, id)
}

/** A call that cost nothing is refused. One whose recovered receipt was withdrawn is never found. */
function refund(world, admin, id) {
  const giveUpAt = world.time.now + 30_000
  const isFinal = ({ status }) => status === 400 || (status === 404 && world.time.now > giveUpAt)
  persist(world, () => admin.refund(id).catch((error) => isFinal(error) || Promise.reject(error)))
}

/** As a webhook's receiver would get them. */
async function readEvents(world) {
  for (let more = true; more; ) {
    const read = await eventsAfter(world.database, world.cursor)
    for (const event of [...read.receipts, ...read.others]) world.events.set(event.id, event)
    world.cursor = read.next
    more = read.more
  }
}

function call(world, key = world.random.pick(world.keys), plan = {}, gateway = world.random.pick(world.gateways)) {
  const { between, chance, pick } = world.random
  const wanted = between(1, 20)
  const planned = {
    ...{ tenant: key.tenant, secret: key.secret, wanted, maxTokens: wanted + between(0, 5), received: 0 },
    ...{ stream: chance(0.7), runningUsage: chance(0.6), tokenMs: pick([1, 50, 400]) },
    ...{ uploadMs: pick([0, 0, 1500]), prefillMs: pick([0, 100, 2000]) },
    breaksAt: chance(0.1) ? between(0, wanted) : undefined,
    leavesAfterMs: chance(0.2) ? between(1, 4000) : undefined,
    ...plan,
  }
  if (gateway.process.dead) return
  world.calls.push(planned)
  gateway.serve(planned)
}

const lasting = ({ time, random }) => time.now + random.pick([300, 2500, 7000, 18_000])

const FAULTS = [
  function pause(world) {
    world.random.pick(world.gateways).process.pausedUntil = lasting(world)
  },
  function kill(world) {
    const { process, slot, sameMachine } = world.random.pick(world.gateways)
    if (process.dead) return
    process.dead = true
    world.unfinished++
    world.time.after(lasting(world) - world.time.now, () => {
      world.unfinished--
      launch(world, slot, sameMachine)
    })
  },
  function stall(world) {
    world.server.stalledUntil = lasting(world)
  },
  function failWrites(world) {
    world.server[world.remote ? 'doubtfulUntil' : 'failingUntil'] = lasting(world)
  },
  function stallThenKill(world) {
    FAULTS[2](world)
    world.time.after(world.random.between(1000, 5000), () => FAULTS[1](world))
  },
  (world, admin) => world.erasing.has('daily') || persist(world, () => setBudget(world, admin)),
  (world, admin) => persist(world, () => admin.prune(0)),
  function refundWhilePaused(world, admin) {
    call(world, world.keys[3], { stream: true, tokenMs: 400, uploadMs: 0, prefillMs: 0 }, world.gateways[0])
    world.unfinished++
    world.time.after(600, () => Object.assign(world.gateways[0].process, { pausedUntil: world.time.now + 19_000 }))
    world.time.after(18_000, () => {
      world.unfinished--
      for (const { id, status, tenant } of readReceipts(world)) {
        if (status === 'recovered' && tenant === 'prepaid') refund(world, admin, id)
      }
    })
  },
  function erase(world, admin) {
    const tenant = world.random.pick(TENANTS)
    world.erasing.add(tenant)
    persist(world, () => admin.eraseTenant(tenant, {}).then(() => world.erased.add(tenant)))
  },
]

function isAtRest(world) {
  const { time, server, gateways } = world
  const busy = ({ process, calls, node }) =>
    process.dead || process.pausedUntil > time.now || calls.count > 0 || node.queue.hasBacklog || node.queue.problem
  if (world.unfinished > 0 || server.inTransaction || gateways.some(busy)) return false
  const waiting = world.spools.flatMap(({ storage }) =>
    storage.all('select 1 from groups_v1 union select 1 from provisional_v1'),
  )
  const open = storage.all("select 1 from cachemeter_open_calls where receipt <> ''")
  return waiting.length + open.length === 0 && time.now > server.stalledUntil + 1000
}

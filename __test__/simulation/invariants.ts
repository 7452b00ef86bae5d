// What must hold of money, whatever fails.
import assert from 'node:assert/strict'

export const DAY = 86_400_000
const sum = (rows, of = (row) => Number(row.cost)) => rows.reduce((total, row) => total + of(row), 0)

export function readReceipts({ server }) {
  return server.storage.all('select id, seq, time, tenant, key_id, status, output, cost from cachemeter_receipts')
}

export function checkEveryStep(world) {
  const receipts = readReceipts(world)
  const provisional = world.server.storage.all('select id, tenant, receipt from cachemeter_open_calls')
  checkBudgets(world, receipts)
  if (!world.erasing.has('prepaid')) assert.ok(balanceOf(world, receipts) >= 0, 'a balance is below zero')
  checkServedAreOnDisk(world, receipts, provisional)
  checkTotals(world, receipts)
  for (const tenant of world.erased) {
    const others = world.server.storage.all(
      'select tenant from cachemeter_totals union select tenant from cachemeter_keys',
    )
    assert.ok(
      ![...receipts, ...provisional, ...others].some((row) => row.tenant === tenant),
      'an erased tenant remains',
    )
  }
}

const readEntries = ({ server }) => server.storage.all('select * from cachemeter_entries')
const amountOf = (entries) => sum(entries, ({ amount }) => Number(amount))

function balanceOf(world, receipts) {
  return amountOf(readEntries(world)) - sum(receipts.filter(({ tenant }) => tenant === 'prepaid'))
}

function checkAccounts(world, receipts) {
  const counted = ({ tenant }) => !world.erasing.has(tenant)
  const entries = readEntries(world).filter(counted)
  const events = [...world.events.values()].filter(counted)
  const sent = (type) => events.filter((event) => event.type === type).map(({ data }) => data)
  assert.equal(
    sum(sent('receipt'), ({ cost }) => Number(cost.total)),
    sum(receipts.filter(counted)),
    "the events' sum differs",
  )
  assert.equal(amountOf(sent('entry')), amountOf(entries), "the entries' events differ")
  if (world.erasing.has('prepaid')) return
  const credits = entries.filter(({ kind }) => kind === 'credit')
  assert.equal(amountOf(credits), sum(Object.values(world.credits), Number), 'a credit is lost or doubled')
  for (const { reference } of entries.filter(({ kind }) => kind === 'refund')) {
    const refunded = amountOf(entries.filter((entry) => entry.reference === reference))
    assert.equal(refunded, sum(receipts.filter(({ id }) => id === reference)), "a refund is not its call's cost")
  }
}

/** The calls let in under one budget, with those that were final before it was set, never pass it. */
function checkBudgets(world, receipts) {
  const budgetOf = new Map(world.calls.map(({ id, budget }) => [id, budget]))
  for (const { tenant, spend, before } of world.budgets) {
    for (const day of [world.midnight - DAY, world.midnight]) {
      const ofDay = receipts.filter((row) => row.tenant === tenant && row.time >= day && row.time < day + DAY)
      const under = sum(ofDay.filter(({ id }) => budgetOf.get(id) === spend))
      const earlier = sum(ofDay.filter(({ id }) => before.has(id) && budgetOf.get(id) !== spend))
      assert.ok(under === 0 || under + earlier <= Number(spend), `a budget is passed: ${under + earlier} of ${spend}`)
    }
  }
  for (const { id, limits } of world.keys.filter((key) => key.limits?.spend)) {
    assert.ok(sum(receipts.filter((row) => row.key_id === id)) <= Number(limits.spend), "a key's budget is passed")
  }
}

function checkServedAreOnDisk(world, receipts, provisional) {
  const spooled = world.spools.flatMap(({ storage }) =>
    storage.all('select json, 1 as final from groups_v1 union all select json, 0 from provisional_v1'),
  )
  for (const { id, received, succeeded, tenant } of world.calls) {
    if ((received === 0 && !succeeded) || world.erasing.has(tenant)) continue
    const receipt = receipts.find((row) => row.id === id)
    const waiting = spooled.filter(({ json }) => json.includes(id))
    assert.ok(
      receipt || waiting[0] || provisional.some((row) => row.id === id && row.receipt),
      'served with no receipt',
    )
    if (!succeeded || world.onlyInMemory.has(id)) continue
    assert.ok(receipt?.status === 'completed' || waiting.some(({ final }) => final), 'a finished call lost its receipt')
  }
}

function checkTotals(world, receipts) {
  const [{ totalled_seq }] = world.server.storage.all('select totalled_seq from cachemeter_ledger')
  const counted = ({ tenant }) => !world.erasing.has(tenant)
  const totals = world.server.storage.all(`select tenant, calls, cost from cachemeter_totals where span = ${DAY}`)
  const totalled = receipts.filter(({ seq }) => seq <= totalled_seq).filter(counted)
  const stored = totals.filter(counted)
  assert.deepEqual([sum(stored, ({ calls }) => calls), sum(stored)], [totalled.length, sum(totalled)], 'totals differ')
}

/** Once every fault has mended, and all that waited has been delivered. */
export function checkAtRest(world) {
  const receipts = readReceipts(world)
  checkAccounts(world, receipts)
  for (const call of world.calls.filter(({ tenant }) => !world.erasing.has(tenant))) {
    const own = receipts.filter(({ id }) => id === call.id)
    const died = call.process?.dead
    if (call.received > 0) assert.equal(own.length, 1, 'a served call has no receipt')
    if (own[0]) assert.ok(own[0].output <= call.output, 'more is billed than the engine made')
    if (call.succeeded && !(died && world.onlyInMemory.has(call.id))) {
      assert.deepEqual([own[0]?.status, own[0]?.output], ['completed', call.output], 'a finished call is not exact')
    }
    // A gateway can die after a receipt is written, and before the output or the withdrawal that follows.
    if (call.refused) assert.ok(own.length === 0 || (died && own[0].output === 0), 'a refused call is billed')
    if (died) continue
    assert.notEqual(own[0]?.status, 'recovered', 'an estimate stands for a call that ended')
    if (call.received === 0) assert.ok(own.length === 0 || own[0].status === 'completed', 'billed with no output')
  }
}

import test from 'ava'
import fc from 'fast-check'
import { FairLru } from '../../src/cache/fair-lru.ts'

test('the next to go is always the oldest item of a tenant that holds the most', (t) => {
  const step = fc.tuple(
    fc.constantFrom('add', 'add', 'grow', 'remove', 'evict'),
    fc.nat(),
    fc.integer({ min: 1, max: 50 }),
  )
  const holds = fc.property(fc.array(step, { minLength: 100 }), (steps) => {
    const order = new FairLru()
    const held = []
    for (const [time, [action, pick, weight]] of steps.entries()) {
      const chosen = action === 'evict' ? order.next?.item : held[pick % held.length]
      if (action === 'add' || !chosen) {
        const item = { tenant: `tenant ${pick % 12}`, weight, time, slot: undefined }
        item.slot = order.add(item.tenant, item, weight, time)
        held.push(item)
      } else if (action === 'grow') {
        chosen.weight += weight
        order.grow(chosen.slot, weight)
      } else order.remove(held.splice(held.indexOf(chosen), 1)[0].slot, chosen.weight)

      const of = (tenant) => held.filter((item) => item.tenant === tenant)
      const total = (items) => items.reduce((sum, item) => sum + item.weight, 0)
      const evicted = of(order.next?.item.tenant)
      t.is(order.weight, total(held))
      t.is(order.next?.item, evicted[0])
      t.is(total(evicted), Math.max(0, ...held.map(({ tenant }) => total(of(tenant)))))
      t.is(order.before(time - 20).length, held.filter((item) => item.time < time - 20).length)
    }
  })
  fc.assert(holds, { seed: 7, numRuns: 20 })
})

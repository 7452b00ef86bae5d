// The scheduler's rules, in simulated time.
import test from 'ava'
import { MAX_PASSED_OVER_MS } from '../../src/scheduler/queue.ts'
import { BoundlessEngine } from './simulation/engine.ts'
import { Fleet } from './simulation/fleet.ts'
import { agents, coldPrompts, quietBesideNoisy, summary } from './simulation/loads.ts'

async function simulate(options, load) {
  const fleet = new Fleet({ replicas: 2, ...options })
  const ms = await fleet.run(() => load(fleet))
  return { ms, fleet, ...summary(fleet.calls), of: (tenant) => summary(fleet.calls, tenant) }
}

test('agents that outgrow the caches take turns in them, and keep their prefixes', async (t) => {
  const load = (streams) => (fleet) => agents(fleet, { count: 32, turns: 16, streams })
  const routed = await simulate({ queues: false }, load(true))
  t.true(routed.cached < 0.1)
  for (const [options, streams] of [
    [{}, true],
    [{}, false],
    [{ tellsCapacity: false }, true],
    [{ gateways: 2 }, true],
  ]) {
    const { ms, cached } = await simulate(options, load(streams))
    t.true(
      ms < routed.ms / 2 && cached > 0.75,
      `${JSON.stringify(options)}: ${ms} ms of ${routed.ms}, ${cached} cached`,
    )
  }
})

test('no room is kept for agents whose replies take far longer than their prompts', async (t) => {
  const shape = { stepMs: 35 }
  const load = (fleet) => agents(fleet, { count: 22, turns: 6, output: 300 })
  const [routed, scheduled] = [await simulate({ shape, queues: false }, load), await simulate({ shape }, load)]
  t.true(scheduled.ms < 1.03 * routed.ms, `${scheduled.ms} ms of ${routed.ms}`)
})

test('a capacity that is not told is learned, and one that is told too small is corrected', async (t) => {
  const { fleet } = await simulate({ tellsCapacity: false }, (fleet) => agents(fleet, { count: 32, turns: 16 }))
  for (const { capacity } of fleet.gateways[0].scheduler.replicas) t.true(Math.abs(capacity.tokens / 32_768 - 1) < 0.2)
  const understated = await simulate({ replicas: 1 }, (fleet) => {
    fleet.gateways[0].scheduler.replicas[0].describe({ capacityTokens: 16_000 })
    return agents(fleet, { count: 6, turns: 8 })
  })
  t.true(understated.fleet.gateways[0].scheduler.replicas[0].capacity.tokens > 20_000)
})

test("a quiet tenant's first token does not wait for another's batch, which keeps its throughput", async (t) => {
  const load = (fleet) => quietBesideNoisy(fleet, { count: 24 })
  const routed = await simulate({ queues: false }, load)
  for (const gateways of [1, 2]) {
    const { ms, of } = await simulate({ gateways }, load)
    t.true(of('quiet').p90Ms < routed.of('quiet').p90Ms / 3, `${of('quiet').p90Ms} of ${routed.of('quiet').p90Ms}`)
    t.true(of('noisy').tokens / ms > (0.9 * routed.of('noisy').tokens) / routed.ms)
  }
})

test('tenants share a full engine by tokens and weight, whatever the size of their calls', async (t) => {
  const tenants = [
    { tenant: 'small', tokens: 1000, count: 40 },
    { tenant: 'large', tokens: 4000, count: 10 },
    { tenant: 'double', tokens: 2000, count: 20, weight: 2 },
  ]
  const { fleet } = await simulate({ replicas: 1 }, (fleet) =>
    tenants.flatMap((one) => coldPrompts(fleet, { ...one, output: 1, forMs: 20_000 })),
  )
  const steady = fleet.calls.filter(({ sentAt }) => sentAt > 8000 && sentAt < 20_000)
  const [small, large, double] = tenants.map(({ tenant }) => summary(steady, tenant).tokens)
  t.true(Math.abs(small / large - 1) < 0.15 && Math.abs(double / large - 2) < 0.3, `${small} ${large} ${double}`)
})

test("one tenant's agents do not keep another's out of the cache", async (t) => {
  const { of } = await simulate({}, (fleet) => [
    ...agents(fleet, { count: 32, turns: 24 }),
    fleet.sleep(3000).then(() => Promise.all(agents(fleet, { count: 2, tenant: 'late' }))),
  ])
  t.true(of('late').longestWaitMs < 500 && of('late').cached > 0.8)
})

test('while engines have room, no call waits', async (t) => {
  const noisyHost = (time, random) => new BoundlessEngine(time, () => random.between(200, 900))
  const cases = [
    [{}, (fleet) => agents(fleet, { count: 8, pauseMs: 400, context: 2000 })],
    [{}, (fleet) => coldPrompts(fleet, { count: 40, tokens: 200, output: 300, forMs: 6000, streams: false })],
    [{ engine: noisyHost, tellsCapacity: false }, (fleet) => quietBesideNoisy(fleet, { count: 100, forMs: 4000 })],
  ]
  for (const [options, load] of cases) t.is((await simulate(options, load)).longestWaitMs, 0)
})

test('where keeping the cache cannot pay, throughput is as without the queue', async (t) => {
  const loads = [
    (fleet) => coldPrompts(fleet, { count: 24, forMs: 8000 }),
    (fleet) => agents(fleet, { count: 32, turns: 6, pauseMs: 1500 }),
    (fleet) => agents(fleet, { count: 24, turns: 3, output: 500 }),
  ]
  for (const load of loads) {
    const [routed, queued] = [await simulate({ queues: false }, load), await simulate({}, load)]
    t.true(queued.tokens / queued.ms > (0.95 * routed.tokens) / routed.ms)
  }
})

test('a cold prompt is kept out by conversations that never end for 30 s at most', async (t) => {
  const { longestWaitMs } = await simulate({ replicas: 1 }, (fleet) =>
    agents(fleet, { count: 10, turns: 200, growth: 1, pauseMs: 200, context: 3000 }),
  )
  t.true(longestWaitMs > 10_000 && longestWaitMs < MAX_PASSED_OVER_MS + 2000, `${longestWaitMs}`)
})

test('a call that would wait past the limit overflows at once', async (t) => {
  const { fleet, longestWaitMs } = await simulate({ replicas: 1, maxQueueMs: 500 }, (fleet) =>
    coldPrompts(fleet, { count: 30, pauseMs: 200, forMs: 5000 }),
  )
  const refused = fleet.calls.filter(({ overflowed, arrivedAt }) => overflowed !== undefined && arrivedAt > 3000)
  t.true(longestWaitMs <= 510)
  t.true(refused.filter(({ arrivedAt, endedAt }) => endedAt === arrivedAt).length > 0.9 * refused.length)
})

test('under seeded loads, every call ends once, none starves, and nothing stays counted', async (t) => {
  for (let seed = 1; seed <= 12; seed++) {
    const { pick, between, chance } = new Fleet({ seed, replicas: 1 }).random
    const shape = { slots: pick([2, 16, 256]), caches: chance(0.85) }
    const options = {
      seed,
      shape,
      replicas: between(1, 3),
      gateways: between(1, 2),
      tellsCapacity: chance(0.5),
      maxQueueMs: pick([undefined, undefined, 800]),
    }
    const tenant = (name) => ({
      tenant: name,
      weight: pick([0.5, 1, 4]),
      count: between(1, 16),
      streams: chance(0.7),
      output: pick([1, 8, 60]),
      pauseMs: pick([2, 50, 900]),
      leavesAfterMs: pick([undefined, undefined, 300]),
    })
    const { fleet, longestWaitMs } = await simulate(options, (fleet) => {
      const clients = [
        ...agents(fleet, { ...tenant('a'), turns: 6 }),
        ...agents(fleet, { ...tenant('b'), turns: 4 }),
        ...coldPrompts(fleet, { ...tenant('c'), forMs: 2000 }),
      ]
      return [Promise.all(clients).then(() => fleet.sleep(1000))]
    })
    t.true(
      fleet.calls.every(
        ({ starts, endedAt, overflowed }) => endedAt !== undefined && starts <= (overflowed === undefined ? 1 : 0),
      ),
      `seed ${seed}`,
    )
    t.true(longestWaitMs < MAX_PASSED_OVER_MS, `seed ${seed}`)
    for (const { scheduler } of fleet.gateways) {
      const left = scheduler.replicas.flatMap(({ open, load, cache, streams, plain, waitingCalls }) => [
        open,
        load,
        cache.openTokens,
        cache.open.size,
        streams.calls,
        plain.calls,
        waitingCalls,
      ])
      t.true(scheduler.waiting === 0 && left.every((count) => Math.abs(count) < 1e-6), `seed ${seed}: ${left}`)
    }
  }
})

test('questions on documents that several replicas hold are all answered', async (t) => {
  const { calls } = await simulate({ replicas: 3 }, (fleet) => {
    const documents = [0, 1, 2, 3, 4, 5, 6, 7].map(() => fleet.newBlocks(4000))
    const ask = async () => {
      for (let question = 0; question < 6; question++) {
        const document = fleet.random.pick(documents)
        await fleet.send({ blocks: [...document, ...fleet.newBlocks(3000)], ends: [document.length], output: 1 })
      }
    }
    return [...Array.from({ length: 60 }, ask), ...coldPrompts(fleet, { tenant: 'other', count: 1, forMs: 3000 })]
  })
  t.true(calls > 360)
})

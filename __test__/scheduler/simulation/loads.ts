// Clients for a simulated fleet. Each gives a promise for each client.
import { percentile } from '../../../src/cli/bench/statistics.ts'

const times = (count, client) => Array.from({ length: count }, (_, index) => client(index))

/** Agents that share a system prompt, and send their whole context again after each pause for a tool. */
export function agents(fleet, options: any = {}) {
  const {
    count = 64,
    turns = 12,
    context = 3200,
    growth = 128,
    output = 8,
    pauseMs = 50,
    system = 192,
    ...rest
  } = options
  const shared = fleet.newBlocks(system)
  return times(count, async () => {
    const blocks = [...shared, ...fleet.newBlocks(fleet.random.between(0.8 * context, 1.2 * context))]
    const ends = [shared.length, blocks.length]
    await fleet.sleep(fleet.random.between(1, 50))
    for (let turn = 0; turn < turns; turn++) {
      await fleet.send({ blocks: [...blocks], ends: [...ends.slice(0, 2), ...ends.slice(-4)], output, ...rest })
      await fleet.sleep(fleet.random.between(pauseMs / 2, 1.5 * pauseMs))
      ends.push(blocks.push(...fleet.newBlocks(-growth * Math.log(fleet.random.between(1, 999) / 1000))))
    }
  })
}

/** Clients that each send one new prompt after another, until `forMs` have passed. */
export function coldPrompts(
  fleet,
  { count = 48, tokens = 4500, output = 8, forMs = 15_000, pauseMs = 1, ...rest }: any = {},
) {
  const until = fleet.time.now + forMs
  return times(count, async () => {
    while (fleet.time.now < until) {
      await fleet.sleep(fleet.random.between(1, 2 * pauseMs))
      await fleet.send({ blocks: fleet.newBlocks(fleet.random.between(0.8 * tokens, 1.2 * tokens)), output, ...rest })
    }
  })
}

export function quietBesideNoisy(fleet, noisy = {}) {
  const quiet = { tenant: 'quiet', count: 1, tokens: 300, pauseMs: 200 }
  return [...coldPrompts(fleet, { tenant: 'noisy', ...noisy }), ...coldPrompts(fleet, quiet)]
}

export function summary(all, tenant?) {
  const calls = all.filter((call) => call.cached !== undefined && (tenant === undefined || call.tenant === tenant))
  const sum = (field) => calls.reduce((total, call) => total + call[field], 0)
  const firstTokens = calls.map(({ answeredAt, arrivedAt }) => answeredAt - arrivedAt)
  return {
    calls: calls.length,
    tokens: sum('tokens'),
    cached: sum('cached') / sum('tokens'),
    meanMs: firstTokens.reduce((a, b) => a + b, 0) / calls.length,
    p90Ms: percentile(firstTokens, 0.9),
    longestWaitMs: calls.reduce((most, { sentAt, arrivedAt }) => Math.max(most, sentAt - arrivedAt), 0),
  }
}

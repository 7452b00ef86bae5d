import test from 'ava'
import { cases } from '../support/cases.ts'
import { simulate } from './run.ts'

const SEEDS = 40
const OUTCOMES = ['adjustment', 'cancelled', 'completed', 'credit', 'failed', 'recovered', 'refund', 'refused']

// checks/simulation.ts runs any number of seeds.
test('money is right after every step, whatever is paused, killed, stalled, changed or erased', async (t) => {
  const seen = new Set()
  // A short run goes on until it has met every outcome.
  for (let seed = 1; seed <= cases(SEEDS) || (seed <= SEEDS && seen.size < OUTCOMES.length); seed++) {
    const { statuses, entries, refused } = await simulate(seed).catch((error) => t.fail(`seed ${seed}: ${error.stack}`))
    for (const outcome of [...statuses, ...entries, ...(refused > 0 ? ['refused'] : [])]) seen.add(outcome)
  }
  t.deepEqual([...seen].sort(), OUTCOMES)
})

import test from 'ava'
import { simulate } from './run.ts'

// checks/simulation.ts runs any number of seeds.
test('money is right after every step, whatever is paused, killed, stalled, changed or erased', async (t) => {
  const seen = new Set()
  for (let seed = 1; seed <= 40; seed++) {
    const { statuses, entries, refused } = await simulate(seed).catch((error) => t.fail(`seed ${seed}: ${error.stack}`))
    for (const outcome of [...statuses, ...entries, ...(refused > 0 ? ['refused'] : [])]) seen.add(outcome)
  }
  t.deepEqual([...seen].sort(), [
    'adjustment',
    'cancelled',
    'completed',
    'credit',
    'failed',
    'recovered',
    'refund',
    'refused',
  ])
})

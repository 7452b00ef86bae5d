// Runs the simulation of calls, limits and the ledger for many seeds. Arguments: [COUNT] [FIRST_SEED].
import { simulate } from '../__test__/simulation/run.ts'

const [count = 1000, first = 1] = process.argv.slice(2).map(Number)
const outcomes: Record<string, number> = { refused: 0 }
let failed = 0
for (let seed = first; seed < first + count; seed++) {
  try {
    const { statuses, entries, refused } = await simulate(seed)
    for (const status of [...statuses, ...entries]) outcomes[status] = (outcomes[status] ?? 0) + 1
    outcomes.refused += refused
  } catch (error) {
    failed++
    console.log(`seed ${seed}: ${(error as Error).message.split('\n')[0]}`)
  }
}
console.log(`${count - failed} of ${count} seeds hold. Calls:`, outcomes)
process.exit(failed > 0 ? 1 : 0)

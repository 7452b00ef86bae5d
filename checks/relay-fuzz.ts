// Fuzzes the request readers, the engine request and the stream translators for longer than the tests do.
import fc from 'fast-check'
import { PROPERTIES } from '../__test__/relay/support/properties.ts'

const [seconds = 60, seed = Date.now()] = process.argv.slice(2).map(Number)
if (!(seconds > 0) || !Number.isInteger(seed)) {
  console.error('usage: checks/relay-fuzz.ts [SECONDS] [SEED]')
  process.exit(2)
}

const interruptAfterTimeLimit = (seconds * 1000) / Object.keys(PROPERTIES).length
for (const [name, property] of Object.entries(PROPERTIES)) {
  const run = await fc.check(property, { seed, numRuns: Number.MAX_SAFE_INTEGER, interruptAfterTimeLimit })
  console.log(`${run.failed ? 'FAILED' : 'passed'}  ${run.numRuns} cases, seed ${seed}: ${name}`)
  if (!run.failed) continue
  console.log(fc.defaultReportMessage(run), run.errorInstance)
  process.exitCode = 1
}

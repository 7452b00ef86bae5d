// Replays large generated logs, and prints the time and the peak memory of each.
// Usage: node --import @oxc-node/core/register checks/large-logs.ts MEGABYTES [SHAPE...], after a build.
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { appendFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { tempFolder } from '../__test__/services/support/process.ts'
import { SHAPES, TURNS } from './large-logs/shapes.ts'

const REPORT = `process.on('exit', () => console.error(JSON.stringify(process.resourceUsage())))`
const [megabytes = '1000', ...shapes] = process.argv.slice(2)

for (const shape of shapes.length > 0 ? shapes : Object.keys(SHAPES)) {
  const path = join(tempFolder('logs'), 'log.jsonl')
  let calls = 0
  for (let size = 0; size < Number(megabytes) * 1e6; ) {
    const records = Array.from({ length: TURNS }, () => SHAPES[shape](calls++)).flat()
    const text = records.map((record) => `${JSON.stringify(record)}\n`).join('')
    appendFileSync(path, text)
    size += text.length
  }
  const args = ['--import', `data:text/javascript,${REPORT}`, 'dist/src/cli/main.js', 'replay', path, '--json']
  const start = performance.now()
  const { stdout, stderr, status } = spawnSync(process.execPath, args, { encoding: 'utf8', maxBuffer: 1 << 28 })
  const seconds = (performance.now() - start) / 1000
  rmSync(path)
  assert.equal(status, 0, stderr)
  assert.equal(JSON.parse(stdout).summary.requests, calls)
  const peak = Math.round(JSON.parse(stderr.trim().split('\n').at(-1)).maxRSS * 1.024e-3)
  console.log(`${shape}, ${megabytes} MB, ${calls} calls: ${seconds.toFixed(1)} s, ${peak} MB`)
}

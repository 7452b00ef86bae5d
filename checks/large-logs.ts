// Replays a large generated log in one format, newest first, and prints the time and the peak memory.
//   node --import @oxc-node/core/register checks/large-logs.ts FORMAT MEGABYTES [MODELS]
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { appendFileSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { WITH_PROMPT, WITHOUT_PROMPT } from '../__test__/replay/formats.ts'
import { handbook } from '../__test__/support/requests.ts'

const [format = 'own', megabytes = '1000', models = '1'] = process.argv.slice(2)
const TURNS = 20
/** About what a real transcript or rollout holds for each call, beside its usage. */
const PADDING = { type: 'user', sessionId: 's', message: { content: handbook(1500) } }
const write = WITH_PROMPT[format] ?? ((call) => [...WITHOUT_PROMPT[format](call), PADDING])
const [RULES, STEP] = [handbook(4000), handbook(400)]

function callAt(n: number) {
  const [conversation, turn] = [Math.floor(n / TURNS), TURNS - 1 - (n % TURNS)]
  const history = Array.from({ length: 2 * turn + 1 }, (_, at) => ({
    role: at % 2 ? 'assistant' : 'user',
    content: `Step ${at} of task ${conversation}. ${STEP}`,
  }))
  const model = models === '1' ? 'gpt-4o' : `model-${conversation % Number(models)}`
  const request = { model, messages: [{ role: 'system', content: RULES }, ...history] }
  return {
    id: `call ${n}`,
    at: Date.UTC(2026, 9, 1) - n * 1000,
    request,
    fresh: 900,
    read: 3500 + 800 * turn,
    written: 0,
    output: 400,
  }
}

const folder = mkdtempSync(join(tmpdir(), 'cachemeter-'))
try {
  const path = join(folder, 'log.jsonl')
  let calls = 0
  for (let size = 0; size < Number(megabytes) * 1e6; ) {
    const records = Array.from({ length: TURNS }, () => write(callAt(calls++))).flat()
    const text = records.map((record) => `${JSON.stringify(record)}\n`).join('')
    appendFileSync(path, text)
    size += text.length
  }
  const report = `process.on('exit', () => console.error(JSON.stringify(process.resourceUsage())))`
  const args = ['--import', `data:text/javascript,${report}`, 'dist/src/cli/main.js', 'replay', path, '--json']
  const start = performance.now()
  const { stdout, stderr, status } = spawnSync(process.execPath, args, { encoding: 'utf8', maxBuffer: 1 << 28 })
  const seconds = (performance.now() - start) / 1000
  assert.equal(status, 0, stderr)
  assert.equal(JSON.parse(stdout).summary.requests, calls)
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(stderr)
  const cpu = (userCPUTime + systemCPUTime) / 1e6
  console.log(
    `${format}, ${megabytes} MB, ${calls} calls: ${seconds.toFixed(1)} s, ${cpu.toFixed(1)} s of CPU, ${Math.round(maxRSS / 1024)} MiB`,
  )
} finally {
  rmSync(folder, { recursive: true })
}

// Times `replay --by day`, with findings, beside ccusage on the same generated transcripts and rollouts.
// Usage: benchmark/agent-logs.ts [--quick] [--megabytes=1000] [--agent=claude] [--ccusage=BINARY]
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { writeAgentLogs } from './replay/agent-logs.ts'
import { printRows, type Row } from './support/table.ts'

const { values } = parseArgs({ allowPositionals: true, strict: false })
const megabytes = Number(values.megabytes ?? (values.quick ? 5 : 1000))
const rounds = values.quick ? 1 : 5

function timed(program: string, args: string[], folder: string) {
  const env = { HOME: folder, CLAUDE_CONFIG_DIR: folder, CODEX_HOME: folder, TZ: 'UTC' }
  const start = performance.now()
  const output = execFileSync(program, args, { env, encoding: 'utf8', maxBuffer: 1 << 28 })
  return { seconds: (performance.now() - start) / 1000, report: JSON.parse(output) }
}

const rows: Row[] = []
for (const agent of (['claude', 'codex'] as const).filter((name) => name === (values.agent ?? name))) {
  const folder = mkdtempSync(join(tmpdir(), 'cachemeter-'))
  try {
    const calls = writeAgentLogs(agent, folder, megabytes)
    const [ours, theirs]: [number[], number[]] = [[], []]
    for (let round = 0; round < rounds; round++) {
      const own = timed(process.execPath, ['dist/src/cli/main.js', 'replay', folder, '--by', 'day', '--json'], folder)
      const { requests, input, output } = own.report.summary
      assert.equal(requests, calls)
      ours.push(own.seconds)
      if (typeof values.ccusage !== 'string') continue
      const peer = timed(values.ccusage, [agent, 'daily', '--offline', '--json'], folder)
      assert.equal(peer.report.totals.totalTokens, input + output)
      theirs.push(peer.seconds)
    }
    rows.push({
      work: `${agent}, ${megabytes} MB, ${calls} calls`,
      ours: { name: '', unit: 's', samples: ours },
      against: { name: 'ccusage', unit: 's', samples: theirs },
    })
  } finally {
    rmSync(folder, { recursive: true })
  }
}
printRows("Agents' logs by day", rows)

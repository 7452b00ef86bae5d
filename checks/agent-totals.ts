// Sets `replay --by` beside a plain sum over a folder of Claude Code transcripts, for each day, project and session.
// Usage: node --import @oxc-node/core/register checks/agent-totals.ts PROJECTS_FOLDER, after a build.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { join, sep } from 'node:path'

const folder = process.argv[2]
const calls = new Map()
for (const name of readdirSync(folder, { recursive: true }).sort()) {
  if (!name.endsWith('.jsonl')) continue
  for (const text of readFileSync(join(folder, name), 'utf8').split('\n')) {
    const line = text.trim() ? JSON.parse(text) : {}
    const { type, message, timestamp } = line.type === 'progress' ? (line.data?.message ?? {}) : line
    if (type !== 'assistant' || !message?.usage || message.model === '<synthetic>') continue
    const known = calls.get(message.id) ?? { project: name.split(sep)[0], session: line.sessionId, timestamp }
    if (timestamp < known.timestamp) known.timestamp = timestamp
    if (line.sessionId < known.session) known.session = line.sessionId
    if (message.usage.output_tokens >= (known.usage?.output_tokens ?? 0)) known.usage = message.usage
    calls.set(message.id, known)
  }
}

const KEYS = {
  day: (call) => call.timestamp.slice(0, 10),
  project: (call) => call.project.replace(/[^a-zA-Z\d]/g, '-'),
  session: (call) => call.session,
}
for (const [by, keyOf] of Object.entries(KEYS)) {
  const args = ['dist/src/cli/main.js', 'replay', folder, '--by', by, '--tz', 'UTC', '--json']
  const { groups, assumptions } = JSON.parse(
    execFileSync(process.execPath, args, { encoding: 'utf8', maxBuffer: 1 << 28 }),
  )
  let estimated = 0
  for (const row of groups) {
    const key = by === 'project' ? row.project.replace(/[^a-zA-Z\d]/g, '-') : row[by]
    const usages = [...calls.values()].filter((call) => keyOf(call) === key).map((call) => call.usage)
    const sum = (name) => usages.reduce((total, usage) => total + (usage[name] ?? 0), 0)
    const [read, written] = [sum('cache_read_input_tokens'), sum('cache_creation_input_tokens')]
    const expected = [usages.length, sum('input_tokens') + read + written, read, written]
    assert.deepEqual([row.requests, row.input, row.cacheRead, row.cacheWrite], expected, `${by} ${key}`)
    assert.ok(row.output >= sum('output_tokens'), `${by} ${key}`)
    estimated += row.output - sum('output_tokens')
  }
  assert.equal(groups.length, new Set([...calls.values()].map(keyOf)).size)
  // The output is more than the transcripts' own by just what the report says that it estimated.
  assert.equal(estimated, Number(/which adds ([\d,]+) tokens/.exec(assumptions.join())?.[1].replaceAll(',', '') ?? 0))
  console.log(
    `${groups.length} rows by ${by} agree over ${calls.size} calls, with ${estimated} tokens of output estimated`,
  )
}

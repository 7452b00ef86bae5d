// Replays a large log with findings, in a process of its own so that its peak memory can be read.
// Usage: benchmark/replay.ts [FOLDER] [--quick] [--megabytes=1000]
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createReadStream, createWriteStream } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { json } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'
import { createGzip } from 'node:zlib'
import { replay } from '../dist/src/replay/replay.js'
import { print } from '../src/cli/print/output.ts'
import {
  benchmarkArguments,
  loadConversations,
  requestsOf,
  type SampleConversation,
  SampleText,
} from './support/corpus.ts'
import { printRows, type Row } from './support/table.ts'

interface Run {
  requests: number
  causes: string[]
  seconds: number
  cpuSeconds: number
  megabytes: number
}

const MEGABYTE = 1e6
const AT_ONCE = 100
const START = Date.UTC(2026, 6, 18)
const MS_APART = 500
const MARKER = { type: 'ephemeral' }

/**
 * One conversation's requests. Each copy's text is new to the tokenizer. One in ten has the time in its system prompt,
 * one in ten turns its tools around, and half go to a model that needs markers.
 */
function* variant(conversation: SampleConversation, copy: number): Generator<(time: number) => object, void> {
  const [system = {}, ...rest] = conversation.messages
  const messages = rest.map((message) =>
    message.content ? { ...message, content: `${copy} ${message.content}` } : message,
  )
  const provider =
    Math.floor(copy / 10) % 2 ? { model: 'claude-sonnet-4-6', cache_control: MARKER } : { model: 'gpt-5' }
  for (const [turn, request] of requestsOf({ ...conversation, messages: [system, ...messages] }).entries()) {
    yield (time) => {
      const now = { ...system, content: `Now: ${new Date(time).toISOString()}\n${system.content}` }
      const tools = copy % 10 === 1 && turn % 2 ? request.tools?.toReversed() : request.tools
      return {
        ...request,
        ...provider,
        tools,
        messages: copy % 10 === 0 ? request.messages.with(0, now) : request.messages,
      }
    }
  }
}

function* conversationLog(conversations: SampleConversation[]): Generator<string> {
  const random = new SampleText(0)
  let copies = 0
  const begin = (): ReturnType<typeof variant> =>
    variant(conversations[copies % conversations.length] as SampleConversation, copies++)
  const live = Array.from({ length: AT_ONCE }, begin)
  for (let time = START; ; time += MS_APART) {
    const at = random.below(AT_ONCE)
    const request = live[at]?.next().value
    if (request) yield `${JSON.stringify({ time, request: request(time) })}\n`
    else live[at] = begin()
  }
}

/** The hardest case for each byte: short requests, each with a new system prompt and a miss to explain. */
function* questionLog(): Generator<string> {
  const random = new SampleText(1)
  const rules = random.text(8000)
  for (let time = START; ; time += MS_APART) {
    const system = `Now: ${new Date(time).toISOString()}\n${rules}`
    const messages = [{ role: 'user', content: random.text(200) }]
    yield `${JSON.stringify({ time, request: { model: 'claude-sonnet-4-6', system, messages } })}\n`
  }
}

function* upTo(megabytes: number, lines: Generator<string>): Generator<string> {
  for (let bytes = 0; bytes < megabytes * MEGABYTE; ) {
    const line: string = lines.next().value
    bytes += Buffer.byteLength(line)
    yield line
  }
}

async function replayHere(path: string): Promise<Run> {
  const { summary, findings, badLines } = await replay([path])
  if (badLines.count > 0) throw new Error(JSON.stringify(badLines.first[0]))
  const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage()
  const used = {
    seconds: process.uptime(),
    cpuSeconds: (userCPUTime + systemCPUTime) / 1e6,
    megabytes: (maxRSS * 1024) / MEGABYTE,
  }
  return { requests: summary.requests, causes: findings.map(({ cause }) => cause), ...used }
}

async function replayApart(path: string, piped: boolean): Promise<Run> {
  const args = [...process.execArgv, fileURLToPath(import.meta.url), `--replay=${piped ? '-' : path}`]
  const child = spawn(process.execPath, args, { stdio: ['pipe', 'pipe', 'inherit'] })
  const feeding = piped ? pipeline(createReadStream(path), child.stdin) : child.stdin.end()
  const [run] = await Promise.all([json(child.stdout), feeding, once(child, 'close')])
  if (!(run as Run).causes.includes('timestamp')) throw new Error('the replay did not find the planted time')
  return run as Run
}

async function secondsToParse(path: string): Promise<number> {
  const start = performance.now()
  for await (const line of createInterface({ input: createReadStream(path) })) JSON.parse(line)
  return (performance.now() - start) / 1000
}

function rowsOf(name: string, run: Run, megabytes: number, parsing: number): Row[] {
  const one = (label: string, unit: string, value: number): Row['ours'] => ({ name: label, unit, samples: [value] })
  print(`${name}: ${run.requests} requests, ${run.cpuSeconds.toFixed(1)} s of CPU, found ${run.causes.join(', ')}`)
  return [
    {
      work: `${name}, ${megabytes} MB`,
      ours: one('', 's', run.seconds),
      against: one('readline and JSON.parse', 's', parsing),
    },
    { work: '  for each GB', ours: one('', 's', (run.seconds * 1000) / megabytes) },
    { work: '  peak memory', ours: one('', 'MB', run.megabytes) },
  ]
}

async function main(megabytes: number): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), 'cachemeter-'))
  const [log, zipped] = [join(folder, 'log.jsonl'), join(folder, 'log.jsonl.gz')]
  try {
    await pipeline(upTo(megabytes, conversationLog(loadConversations(benchmarkArguments()))), createWriteStream(log))
    await pipeline(
      createReadStream(log, { highWaterMark: MEGABYTE }),
      createGzip({ level: 1 }),
      createWriteStream(zipped),
    )
    const parsing = await secondsToParse(log)
    const rows = [
      ...rowsOf('Conversations from a file', await replayApart(log, false), megabytes, parsing),
      ...rowsOf('The same as gzip on standard input', await replayApart(zipped, true), megabytes, parsing),
    ]
    await pipeline(upTo(megabytes / 10, questionLog()), createWriteStream(log))
    rows.push(
      ...rowsOf(
        'Short requests that all miss',
        await replayApart(log, false),
        megabytes / 10,
        await secondsToParse(log),
      ),
    )
    printRows('Replay with findings', rows)
  } finally {
    await rm(folder, { recursive: true })
  }
}

const { values } = parseArgs({ allowPositionals: true, strict: false })
if (typeof values.replay === 'string') print(JSON.stringify(await replayHere(values.replay)))
else await main(Number(values.megabytes ?? (benchmarkArguments().quick ? 10 : 1000)))

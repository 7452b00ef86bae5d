// Plants cache breakers in real conversations, and holds a receipt, `explain` and `replay` to their causes and paths.
// Usage: checks/planted-breakers.ts FOLDER, where FOLDER holds .jsonl.gz files with one Chat Completions body a line.
import { mkdtemp, open, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { moveTo } from '../__test__/support/requests.ts'
import { readLines, requestsOf, type SampleConversation, SampleText } from '../benchmark/support/corpus.ts'
import { type Cause, createMeter, explain, loadListPrices, type Miss, placeMarkers, type Receipt } from '../index.ts'
import { formatTable, print } from '../src/cli/print/output.ts'
import { formatPath, type Path } from '../src/json/path.ts'
import { ENDPOINTS, type Endpoint } from '../src/prompt/conversation.ts'
import { replay } from '../src/replay/replay.ts'
import { BREAKERS, type Breaker } from './breakers.ts'

interface Planted {
  endpoint: Endpoint
  requests: object[]
  /** The number of the first request that is broken. */
  turn: number
  /** Where that request differs from what it would have been. */
  leaf: Path
}

interface Score {
  planted: number
  billed: number
  explained: number
  replayed: number
  /** Misses of another cause, on any follow-up in the log. */
  stray: number
}

const { termsFor } = await loadListPrices()
const TARGET = 0.98
/** In characters of JSON: a shorter request is near the minimum, where nothing is cached and so nothing is lost. */
const MIN_REQUEST = 8000
const TURNS_TO_CHOOSE_FROM = 8
const MODELS: Record<Endpoint, string> = { chat: 'gpt-4o', responses: 'gpt-5', messages: 'claude-sonnet-4-6' }

/** The request as a client of that endpoint would send it, with a marker where the provider needs one. */
function sent(endpoint: Endpoint, { model, effort, ...chat }: SampleConversation): object {
  const { body } = moveTo(endpoint, { ...chat, model: `${MODELS[endpoint]}${model === 'other' ? '-20260101' : ''}` })
  const settings = {
    chat: { reasoning_effort: effort },
    responses: { reasoning: { effort } },
    messages: { output_config: { effort } },
  }
  const request = { ...body, ...(effort ? settings[endpoint] : {}) }
  return endpoint === 'messages' ? placeMarkers(request, 'system-and-turn') : request
}

/** The first leaf at which two bodies differ, found without any knowledge of prompts. */
function firstDifference(a: unknown, b: unknown, path: Path = []): Path | undefined {
  if (typeof a !== 'object' || typeof b !== 'object' || !a || !b) return a === b ? undefined : path
  const [keysA = [], keysB = []] = [a, b].map((value) => Object.keys(value).filter((key) => key !== 'cache_control'))
  if (!Array.isArray(b) && !isDeepStrictEqual(keysA, keysB)) return path
  for (const key of keysB.length < keysA.length ? keysA : keysB) {
    const step = Array.isArray(b) ? Number(key) : key
    const found = firstDifference(Reflect.get(a, key), Reflect.get(b, key), [...path, step])
    if (found) return found
  }
  return undefined
}

/** The path must be the differing string, or the tool, message or JSON value that holds the difference. */
function isRight(miss: Pick<Miss, 'cause' | 'path'> | undefined, cause: Cause, { leaf }: Planted): boolean {
  const least = ['timestamp', 'identifier', 'system_changed', 'history_edited'].includes(cause) ? leaf.length : 2
  const accepted = leaf.map((_, steps) => leaf.slice(0, Math.max(least, steps + 1))).map(formatPath)
  return miss?.cause === cause && accepted.includes(miss.path as string)
}

/** Writes the conversations shuffled into one another, and gives what each line is. */
async function writeInterleaved(path: string, conversations: object[][], random: SampleText): Promise<string[]> {
  const file = await open(path, 'w')
  const unfinished = conversations.map((requests, index) => ({ requests, index, turn: 0 }))
  const lines = ['']
  while (unfinished.length > 0) {
    const at = random.below(unfinished.length)
    const next = unfinished[at] as (typeof unfinished)[number]
    await file.write(`${JSON.stringify(next.requests[next.turn])}\n`)
    lines.push(`${next.index} ${next.turn}`)
    if (++next.turn === next.requests.length) unfinished.splice(at, 1)
  }
  await file.close()
  return lines
}

function plant(breaker: Breaker, conversation: SampleConversation, index: number, random: SampleText): Planted[] {
  const clean = requestsOf(conversation)
  const fits = (request: SampleConversation): boolean =>
    JSON.stringify(request).length > MIN_REQUEST && breaker.fits(request)
  const first = clean.slice(0, -1).findIndex(fits)
  if (first < 0) return []
  const turn = first + 1 + random.below(Math.min(TURNS_TO_CHOOSE_FROM, clean.length - first - 1))
  const change = breaker.plant(clean[turn - 1] as SampleConversation, random)
  const endpoint = ENDPOINTS[index % ENDPOINTS.length] as Endpoint
  const requests = clean
    .slice(0, turn + 2)
    .map((request, at) => sent(endpoint, change(structuredClone(request), at >= turn)))
  const whole = sent(endpoint, change(structuredClone(clean[turn] as SampleConversation), false))
  return [{ endpoint, requests, turn, leaf: firstDifference(whole, requests[turn]) as Path }]
}

async function score(breaker: Breaker, conversations: SampleConversation[], log: string): Promise<Score> {
  const random = new SampleText(breaker.name.length)
  const planted = conversations.flatMap((conversation, index) => plant(breaker, conversation, index, random))
  const lines = await writeInterleaved(
    log,
    planted.map(({ requests }) => requests),
    random,
  )
  const found = new Map<string | undefined, Miss[]>()
  await replay([log], { spacingSeconds: 0.01, onMisses: (misses, { line }) => found.set(lines[line], misses) })

  const result = { planted: planted.length, billed: 0, explained: 0, replayed: 0, stray: 0 }
  const meter = await createMeter({ termsFor })
  for (const [index, one] of planted.entries()) {
    let receipt: Receipt | undefined
    for (const request of one.requests.slice(0, one.turn + 1)) {
      receipt = await meter.record({ endpoint: one.endpoint, body: JSON.stringify(request), tenant: `${index}` })
    }
    if (isRight(receipt?.miss, breaker.cause, one)) result.billed++
    const explanation = await explain(one.requests[one.turn - 1] as object, one.requests[one.turn])
    const replayed = found.get(`${index} ${one.turn}`)?.[0]
    if (isRight(explanation, breaker.cause, one)) result.explained++
    if (isRight(replayed, breaker.cause, one)) result.replayed++
  }
  await meter.close()
  // Conversations get different breakers, so a first request may well miss another's prefix. And the next few may be
  // under the minimum, which `replay` leaves out of its findings.
  const stray = [...found]
    .flatMap(([line, misses]) => (line?.endsWith(' 0') ? [] : misses))
    .filter(({ cause }) => cause !== breaker.cause && cause !== 'below_minimum')
  return { ...result, stray: stray.length }
}

async function falseFindings(conversations: SampleConversation[], log: string): Promise<number> {
  let count = 0
  for (const endpoint of ENDPOINTS) {
    const requests = conversations.map((conversation) => requestsOf(conversation).map((turn) => sent(endpoint, turn)))
    await writeInterleaved(log, requests, new SampleText(1))
    const { summary, findings, badLines } = await replay([log], { spacingSeconds: 0.01 })
    print(`Untouched, on ${endpoint}: ${findings.length} findings in ${summary.requests} interleaved requests`)
    for (const finding of findings) print(JSON.stringify(finding))
    count += findings.length + badLines.count
  }
  return count
}

const [folder] = process.argv.slice(2)
if (!folder) throw new Error('name the folder of conversations')
const conversations: SampleConversation[] = readLines(folder).map((line) => JSON.parse(line))
const scratch = await mkdtemp(join(tmpdir(), 'cachemeter-'))
try {
  const log = join(scratch, 'log.jsonl')
  const total: Score = { planted: 0, billed: 0, explained: 0, replayed: 0, stray: 0 }
  const rows: [string, Score][] = []
  for (const breaker of BREAKERS) {
    const result = await score(breaker, conversations, log)
    for (const key of ['planted', 'billed', 'explained', 'replayed', 'stray'] as const) total[key] += result[key]
    rows.push([breaker.name, result])
  }
  const cells = [...rows, ['All', total] as const].map(([name, { planted, billed, explained, replayed, stray }]) => {
    const shares = [billed, explained, replayed].map((right) => `${((100 * right) / planted).toFixed(1)}%`)
    return [name, String(planted), ...shares, String(stray)]
  })
  print(formatTable(['Breaker', 'Planted', 'Right by a receipt', 'By explain', 'By replay', 'Stray misses'], cells))
  const wrong = await falseFindings(conversations, log)
  if (wrong > 0 || !(Math.min(total.billed, total.explained, total.replayed) >= TARGET * total.planted))
    process.exitCode = 1
} finally {
  await rm(scratch, { recursive: true })
}

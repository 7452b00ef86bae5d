// Tokenizing beside the peers, each run in a fresh process: tokenize.ts [FOLDER] [--scripts=FOLDER] [--quick]
// `--scripts` names a folder with chinese.txt and bengali.txt. benchmark/peers/setup.ts installs the peers.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { ENGINES, type Engine, FAMILIES, type Family, type Timings, time, type Work } from './peers/engines.ts'
import { distinctMessages, inCalls, megabytes, otherScripts, prompts } from './peers/work.ts'
import { benchmarkArguments, loadConversations } from './support/corpus.ts'
import { type Measured, median, printRows, type Row } from './support/table.ts'

const options = benchmarkArguments()
const scripts = parseArgs({ strict: false }).values.scripts
const rounds = options.quick ? 1 : 3
const conversations = loadConversations(options)
const scratch = mkdtempSync(join(tmpdir(), 'cachemeter-benchmark-'))
process.on('exit', () => rmSync(scratch, { recursive: true }))

function save(name: string, value: unknown): string {
  writeFileSync(join(scratch, name), JSON.stringify(value))
  return join(scratch, name)
}

interface Runs {
  engine: Engine
  timings: Timings[]
}

/** Runs the engines in turn, round after round, so that a busy moment falls on all alike. */
function race(family: Family, entries: [Engine, file: string][]): Runs[] {
  const runs = entries.map(([engine, file]) => ({ engine, file, timings: [] as Timings[] }))
  for (let round = 0; round < rounds; round++) {
    for (const { engine, file, timings } of runs) timings.push(...[time(engine, family, file) ?? []].flat())
  }
  return runs
}

/** Each engine's speed on some works together. All must have found the same number of tokens. */
function speeds(runs: Runs[], works: Work[]): Measured[] {
  const total = (timings: Timings, field: 'seconds' | 'tokens'): number =>
    works.reduce((sum, { name }) => sum + (timings[name]?.[field] ?? Number.NaN), 0)
  const counts = new Set(runs.flatMap(({ timings }) => timings.map((timing) => total(timing, 'tokens'))))
  if (counts.size > 1) throw new Error(`the engines disagree on the number of tokens: ${[...counts].join(', ')}`)
  const size = works.reduce((sum, work) => sum + megabytes(work), 0)
  return runs.map(({ engine, timings }) => ({
    name: engine.name,
    unit: 'MB/s',
    samples: timings.map((timing) => size / total(timing, 'seconds')),
  }))
}

const ABSENT: Measured = { name: 'peers', unit: '', samples: [] }
const unnamed = (measured: Measured | undefined): Measured => ({
  ...(measured ?? ABSENT),
  name: measured?.samples.length ? '' : 'vocabulary',
})
const byMedian = (all: Measured[]): Measured[] =>
  all.filter(({ samples }) => samples.length > 0).sort((a, b) => median(a.samples) - median(b.samples))

function unseenText(): void {
  const messages = distinctMessages(conversations)
  const others = otherScripts(typeof scripts === 'string' ? scripts : undefined, options.quick ? 5000 : 150_000)
  const works = [inCalls('conversations', messages), ...others]
  const file = save('unseen.json', works)
  const { ours, tokenizers, fastokens, gigatoken, gptTokenizer, npmTokenizers } = ENGINES
  const native = [ours, tokenizers, fastokens, gigatoken]
  const families = options.quick ? [FAMILIES.o200k, FAMILIES.qwen3] : Object.values(FAMILIES)
  const results = families.map((family) => {
    const engines = family === FAMILIES.o200k ? [...native, gptTokenizer, npmTokenizers] : native
    return {
      family,
      runs: race(
        family,
        engines.map((engine) => [engine, file]),
      ),
    }
  })

  const sets: [string, Work[]][] = [['all text', works], ...works.map((work): [string, Work[]] => [work.name, [work]])]
  const rows: Row[] = []
  for (const { family, runs } of results) {
    for (const [name, set] of sets) {
      const [own, crate, fast, giga, gpt, npm] = speeds(runs, set)
      const row = (against: Measured | undefined): void => {
        rows.push({ work: `${family.name}, ${name}`, ours: unnamed(own), against: against ?? ABSENT })
      }
      row(byMedian([crate, fast].flatMap((peer) => peer ?? [])).at(-1))
      if (set === works) row(giga)
      if (gpt) row(gpt)
      if (npm) row(npm)
    }
  }
  const sizes = works.map((work) => `${work.name} ${megabytes(work).toFixed(1)} MB`).join(', ')
  printRows(`Unseen text, a message a call, one thread, against the fastest Rust crate and others (${sizes})`, rows)

  const own = results.map(({ family, runs }) => ({ ...(speeds(runs, works)[0] ?? ABSENT), name: family.name }))
  const best = byMedian(own).at(-1)
  printRows(
    'Each family against the fastest, all text',
    own.map((ours) => ({ work: ours.name, ours: unnamed(ours), against: best })),
  )

  // What is left of the gap to the crate when the cost of a call from Node is spread over more text.
  const long = inCalls('conversations', messages, 100)
  const longFile = save('long.json', [long])
  const [inNode, ...direct] = speeds(
    race(
      FAMILIES.o200k,
      [ours, tokenizers, fastokens].map((engine) => [engine, longFile]),
    ),
    [long],
  )
  printRows('Unseen text, 100 messages a call, one thread', [
    {
      work: 'o200k, conversations',
      ours: unnamed(inNode),
      against: byMedian(direct).at(-1) ?? ABSENT,
    },
  ])
}

function replay(): void {
  const work = prompts(conversations)
  const file = save('prompts.json', [work])
  const { meter, tokenizers, fastokensCached, fastokensThreaded, gigatoken } = ENGINES
  const peers = [tokenizers, fastokensCached, fastokensThreaded, gigatoken].map((engine): [Engine, string] => [
    engine,
    file,
  ])
  const [ours, ...others] = race(FAMILIES.qwen3, [[meter, save('conversations.json', conversations)], ...peers]).map(
    ({ engine, timings }) => ({
      name: engine.name,
      unit: 'requests/s',
      samples: timings.map((timing) => work.calls.length / (timing.replay?.seconds ?? Number.NaN)),
    }),
  )
  printRows(
    `${work.calls.length} requests turn by turn, Qwen3: meter.record against merely tokenizing the prompts`,
    others.map((against) => ({ work: 'replay', ours: unnamed(ours), against })),
  )
}

unseenText()
replay()

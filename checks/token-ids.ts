// Holds our token ids against Python's `tokenizers` 0.23 and `tiktoken`, whole and in the pieces that the meter cuts.
import { createHash } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import fc from 'fast-check'
import { awkwardText, cutAt } from '../__test__/tokenizer/texts.ts'
import { type LoadedTokenizer, loadTokenizer } from '../src/tokenizer/index.ts'
import { askPython, usage } from './tokenizers/reference.ts'

const SAMPLE_LENGTH = 40_000
const SAMPLES_PER_FILE = 60

interface Answer {
  text?: string
  parse: boolean
  digest: string
}

const [folder, ...sources] = process.argv.slice(2)
if (!folder || sources.length === 0) {
  usage('checks/token-ids.ts TEXT_FOLDER TOKENIZER...  (model folders, or rank files named as tiktoken names them)')
}

/** Evenly spread stretches of every file, so that a file of many languages gives some of each. */
function samples(path: string): string[] {
  const text = (path.endsWith('.gz') ? gunzipSync(readFileSync(path)) : readFileSync(path)).toString()
  const step = Math.max(SAMPLE_LENGTH, text.length / SAMPLES_PER_FILE)
  const count = Math.ceil(text.length / step)
  return Array.from({ length: count }, (_, at) => text.slice(at * step, at * step + SAMPLE_LENGTH).toWellFormed())
}

const real = readdirSync(folder, { recursive: true, encoding: 'utf8' })
  .filter((name) => /\.(txt|gz)$/.test(name))
  .flatMap((name) => samples(join(folder, name)))
if (real.length === 0) usage(`${folder} holds no .txt or .gz file`)
const runs = [...' \n\t_a1的😀'].map((letter) => letter.repeat(5000))
// Rare characters have no token of their own, so merges reach across their edges.
const rare = fc.integer({ min: 0x3000, max: 0xd7a3 }).map((code) => String.fromCodePoint(code))
const mixed = fc.string({
  unit: fc.oneof(rare, fc.constantFrom(...'的一是在了件，。のをー다는이')),
  minLength: 2000,
  maxLength: 2000,
})
const texts = [
  ...real,
  ...runs,
  ...fc.sample(mixed, { seed: 1, numRuns: 100, unbiased: true }),
  ...fc.sample(awkwardText(), { seed: 1, numRuns: 5000 }),
]

async function agrees({ native }: LoadedTokenizer, text: string, { parse, digest }: Answer): Promise<boolean> {
  for (const offsets of [[], native.safeCuts(text), ...(parse ? [native.specialCuts(text)] : [])]) {
    const hash = createHash('sha1')
    for (const ids of await Promise.all(cutAt(text, offsets).map((piece) => native.encode(piece, parse))))
      hash.update(ids)
    if (hash.digest('hex') !== digest) return false
  }
  return true
}

async function report(name: string, tokenizer: LoadedTokenizer, answers: Answer[]): Promise<void> {
  const cases = answers.map((answer, at) => ({ answer, text: answer.text ?? texts[at] ?? '' }))
  const wrong: typeof cases = []
  for (const one of cases) if (!(await agrees(tokenizer, one.text, one.answer))) wrong.push(one)
  console.log(`${name}: ${cases.length - wrong.length} of ${cases.length} equal`)
  for (const { text } of wrong.sort((a, b) => a.text.length - b.text.length).slice(0, 3)) {
    console.log(`  differs: ${JSON.stringify(text.slice(0, 120))}`)
  }
  if (wrong.length > 0) process.exitCode = 1
}

console.log(`${(Buffer.byteLength(real.join('')) / 1e6).toFixed(1)} MB of real text, and generated edge cases`)
for (const source of sources) {
  const answers = askPython<Answer>({ kind: 'token_ids', tokenizer: source, texts })
  await report(source, await loadTokenizer(source), answers)
  if (basename(source) === 'o200k_base.tiktoken') await report('embedded', await loadTokenizer(undefined), answers)
}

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

function agrees({ native }: LoadedTokenizer, text: string, { parse, digest }: Answer): boolean {
  const cuts = [[], native.safeCuts(text), ...(parse ? [native.specialCuts(text)] : [])]
  return cuts.every((offsets) => {
    const hash = createHash('sha1')
    for (const piece of cutAt(text, offsets)) hash.update(native.bindEncode()(piece, parse))
    return hash.digest('hex') === digest
  })
}

function report(name: string, tokenizer: LoadedTokenizer, answers: Answer[]): void {
  const cases = answers.map((answer, at) => ({ answer, text: answer.text ?? texts[at] ?? '' }))
  const wrong = cases.filter(({ text, answer }) => !agrees(tokenizer, text, answer))
  console.log(`${name}: ${cases.length - wrong.length} of ${cases.length} equal`)
  for (const { text } of wrong.sort((a, b) => a.text.length - b.text.length).slice(0, 3)) {
    console.log(`  differs: ${JSON.stringify(text.slice(0, 120))}`)
  }
  if (wrong.length > 0) process.exitCode = 1
}

console.log(`${(Buffer.byteLength(real.join('')) / 1e6).toFixed(1)} MB of real text, and generated edge cases`)
for (const source of sources) {
  const answers = askPython<Answer>({ kind: 'token_ids', tokenizer: source, texts })
  report(source, await loadTokenizer(source), answers)
  if (basename(source) === 'o200k_base.tiktoken') report('embedded', await loadTokenizer(undefined), answers)
}

// Times a tokenizer called from Node: node.ts ENGINE TOKENIZER WORK_FILE. See engines.ts.
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { INSTALLED, type Timings, type Work } from './engines.ts'

type Ids = { readonly length: number }
type Encode = (text: string) => Ids | Promise<Ids>

const [engine, source = '', workFile = ''] = process.argv.slice(2)

async function load(): Promise<Encode> {
  if (engine === 'gpt-tokenizer') {
    const { encode, setMergeCacheSize } = await import('gpt-tokenizer/encoding/o200k_base')
    setMergeCacheSize(1_000_000)
    const options = { disallowedSpecial: new Set<string>() }
    return (text) => encode(text, options)
  }
  if (engine === 'tokenizers') {
    const tokenizer = createRequire(join(INSTALLED, 'package.json'))('tokenizers').Tokenizer.fromFile(source)
    return async (text) => ({ length: (await tokenizer.encode(text, null, { addSpecialTokens: false })).getLength() })
  }
  const { createMeter } = await import('cachemeter')
  const meter = await createMeter({ models: { '*': source === 'embedded' ? {} : { tokenizer: source } } })
  return (text) => meter.tokenize({ text })
}

const encode = await load()
const timings: Timings = {}
for (const { name, texts, calls } of JSON.parse(readFileSync(workFile, 'utf8')) as Work[]) {
  // Each text is a flat string, as one from a parsed request is.
  const inputs = calls.map(([from, to]) => texts.slice(from, to).join(''))
  let tokens = 0
  const start = performance.now()
  for (const text of inputs) {
    const ids = encode(text)
    tokens += ('length' in ids ? ids : await ids).length
  }
  timings[name] = { seconds: (performance.now() - start) / 1000, tokens }
}
console.log(JSON.stringify(timings))

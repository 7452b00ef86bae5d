import { join } from 'node:path'
import type { Tokenizer } from '#binding'
import { native } from '../native/index.ts'
import { declaredTokens, FILES, type JsonObject, readText } from './files.ts'
import { PATTERNS } from './patterns.ts'

/** What a rank file leaves out. `pattern` is a regular expression. */
interface Encoding {
  pattern: string
  specialTokens?: Record<string, number> | undefined
}

const KIMI_RESERVED_IDS = 256

function numbered(first: number, names: string): Record<string, number> {
  return Object.fromEntries(names.split(' ').flatMap((name, at) => (name === '-' ? [] : [[`<|${name}|>`, first + at]])))
}

/** Published rank files, known by their last line. */
const WELL_KNOWN = new Map<string, Encoding>([
  ['IGdhemVk 50255', { pattern: PATTERNS.gpt2, specialTokens: numbered(50_256, 'endoftext') }],
  [
    'ICAgICAgICAgICAgICAgICAgICAgICAgIA== 50280',
    { pattern: PATTERNS.gpt2, specialTokens: numbered(50_256, 'endoftext') },
  ],
  [
    'IENvbnZleW9y 100255',
    {
      pattern: PATTERNS.cl100k,
      specialTokens: { ...numbered(100_257, 'endoftext fim_prefix fim_middle fim_suffix'), '<|endofprompt|>': 100_276 },
    },
  ],
  [
    'IGNvY29z 199997',
    { pattern: PATTERNS.o200k, specialTokens: { '<|endoftext|>': 199_999, '<|endofprompt|>': 200_018 } },
  ],
  [
    '6ZSm 127999',
    {
      pattern: PATTERNS.cl100k,
      specialTokens: numbered(
        128_000,
        'begin_of_text end_of_text - - finetune_right_pad_id - start_header_id end_header_id eom_id eot_id python_tag',
      ),
    },
  ],
  ['6Ieq5Li75oCn 163583', { pattern: PATTERNS.kimi }],
])

export function loadRanks(ranks: Buffer, { pattern, specialTokens = {} }: Encoding): Promise<Tokenizer> {
  const specials = Object.entries(specialTokens).map(([text, id]) => {
    if (Number.isInteger(id) && id >= 0 && id < 2 ** 31) return { text, id }
    throw new Error(`the id of the special token ${JSON.stringify(text)} must be a whole number below 2^31`)
  })
  return native.Tokenizer.fromTiktoken(ranks, pattern, specials)
}

/** Works out the pattern and special tokens of a rank file from its model's other files, or from the file itself. */
export async function findEncoding(ranks: Buffer, folder: string | undefined, config: JsonObject): Promise<Encoding> {
  const last = /(\S+)\s+(\d+)\s*$/.exec(ranks.toString('latin1', Math.max(0, ranks.length - 1024)))
  if (!last) {
    throw new Error(
      'it is neither a tokenizer.json nor a tiktoken rank file (SentencePiece and GGUF files are not read)',
    )
  }
  const known = WELL_KNOWN.get(`${last[1]} ${last[2]}`)
  const pattern = (folder && patternIn(await readText(join(folder, FILES.code)))) || known?.pattern
  if (!pattern) {
    throw new Error('this rank file is not a known one; give it as { ranks, pattern, specialTokens }')
  }
  const names = new Map(declaredTokens(config).map(({ id, content }) => [id, content]))
  if (pattern === PATTERNS.kimi) {
    const first = Number(last[2]) + 1
    for (let id = first; id < first + KIMI_RESERVED_IDS; id++)
      names.set(id, names.get(id) ?? `<|reserved_token_${id}|>`)
  }
  const specialTokens = Object.fromEntries([...names].map(([id, name]) => [name, id]))
  return { pattern, specialTokens: names.size > 0 ? specialTokens : known?.specialTokens }
}

/** Reads the alternatives of `pat_str = "|".join([r"""...""", ...])` from Python source, which is never run. */
function patternIn(code: string | undefined): string | undefined {
  const list = /pat_str\s*=\s*"\|"\.join\(\s*\[((?:\s*r""".*?""",?)+)\s*\]/.exec(code ?? '')?.[1]
  return list && Array.from(list.matchAll(/r"""(.*?)"""/g), (match) => match[1]).join('|')
}

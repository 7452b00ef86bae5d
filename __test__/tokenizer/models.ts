import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import type { ExecutionContext } from 'ava'

const FLAGS = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true }

export const addedToken = (id: number, content: string, flags = {}) => ({ id, content, ...FLAGS, ...flags })

/** A `tokenizer.json` in which "ab" is 3, "a" 0, "b" 1, a space 2 and `<s>` 4. */
export function tinyTokenizer(changes: object = {}): string {
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: true }
  return JSON.stringify({
    version: '1.0',
    added_tokens: [addedToken(4, '<s>')],
    pre_tokenizer: byteLevel,
    decoder: byteLevel,
    model: { type: 'BPE', vocab: { a: 0, b: 1, Ġ: 2, ab: 3 }, merges: [['a', 'b']] },
    ...changes,
  })
}

/** A rank file of every byte, and then `tokens` from 256 on. */
export function tinyRanks(...tokens: (string | Buffer)[]): string {
  const bytes = Array.from({ length: 256 }, (_, byte) => Buffer.of(byte))
  return [...bytes, ...tokens].map((token, rank) => `${Buffer.from(token).toString('base64')} ${rank}\n`).join('')
}

/** A temporary folder with these files. Objects are written as JSON. */
export function folderWith(t: ExecutionContext, files: Record<string, string | object> = {}): string {
  const folder = mkdtempSync(join(tmpdir(), 'cachemeter-tokenizer-'))
  t.teardown(() => rmSync(folder, { recursive: true }))
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(
      join(folder, name),
      typeof content === 'string' || Buffer.isBuffer(content) ? content : JSON.stringify(content),
    )
  }
  return folder
}

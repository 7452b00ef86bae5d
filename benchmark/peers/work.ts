// The texts that benchmark/tokenize.ts times.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { decode } from 'gpt-tokenizer/encoding/o200k_base'
import { type SampleConversation, SampleText } from '../support/corpus.ts'
import type { Work } from './engines.ts'

const O200K_TOKENS = 199_998
const MESSAGE_LETTERS = 1000

const SCRIPTS = [
  { name: 'Chinese', word: /^\p{Script=Han}+$/u, stop: '，' },
  { name: 'Bengali', word: /^ \p{Script=Bengali}+$/u, stop: '।' },
]

/** `texts`, so many to a call. */
export function inCalls(name: string, texts: string[], each = 1): Work {
  const starts = Array.from({ length: Math.ceil(texts.length / each) }, (_, call) => call * each)
  return { name, texts, calls: starts.map((start) => [start, Math.min(start + each, texts.length)]) }
}

export const megabytes = ({ texts }: Work): number =>
  texts.reduce((sum, text) => sum + Buffer.byteLength(text), 0) / 1e6

/** Each message's text once, so that nothing repeats. */
export function distinctMessages(conversations: SampleConversation[]): string[] {
  const contents = conversations.flatMap(({ messages }) => messages.map((message) => message.content))
  return [...new Set(contents.filter((content): content is string => typeof content === 'string' && content !== ''))]
}

/** `chinese.txt` and `bengali.txt` from a folder or, without one, o200k's words of those scripts drawn by rank. */
export function otherScripts(folder: string | undefined, words: number): Work[] {
  const vocabulary = folder ? [] : Array.from({ length: O200K_TOKENS }, (_, id) => decode([id]))
  const sample = new SampleText(1)
  const generate = (known: string[], stop: string): string => {
    const word = (): string | undefined => known[Math.floor(known.length ** (sample.below(1e6) / 1e6))]
    return Array.from({ length: words }, () => word() + (sample.below(8) ? '' : stop)).join('')
  }
  return SCRIPTS.map(({ name, word, stop }) => {
    const text = folder
      ? readFileSync(join(folder, `${name.toLowerCase()}.txt`), 'utf8')
      : generate(
          vocabulary.filter((token) => word.test(token)),
          stop,
        )
    return inCalls(name, text.match(new RegExp(`.{1,${MESSAGE_LETTERS}}`, 'gsu')) ?? [])
  })
}

/** Every request of every conversation as a ChatML prompt, whose special tokens let a segment cache work. */
export function prompts(conversations: SampleConversation[]): Work {
  const work: Work = { name: 'replay', texts: [], calls: [] }
  for (const { tools, messages } of conversations) {
    const first = work.texts.length
    if (tools) work.texts.push(`<|im_start|>system\n${JSON.stringify(tools)}<|im_end|>\n`)
    for (const [index, { role, content, reasoning_content, tool_calls }] of messages.entries()) {
      if (role === 'assistant' && index > 0) work.calls.push([first, work.texts.length])
      const parts = [reasoning_content, content, tool_calls].filter(Boolean)
      const text = parts.map((part) => (typeof part === 'string' ? part : JSON.stringify(part))).join('\n')
      work.texts.push(`<|im_start|>${role}\n${text}<|im_end|>\n`)
    }
  }
  return work
}

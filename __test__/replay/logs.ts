import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { replay } from '../../src/replay/replay.ts'
import { scratchFile, scratchFolder } from '../support/cli.ts'
import { handbook } from '../support/requests.ts'

export const RULES = handbook(3000)
export const CLAUDE = 'claude-sonnet-4-6'
export const GPT = 'gpt-4o'
export const MARKER = { type: 'ephemeral' }

export const user = (content) => ({ role: 'user', content })
export const reply = (content) => ({ role: 'assistant', content })
export const block = (text, marked = false) => ({ type: 'text', text, ...(marked && { cache_control: MARKER }) })
export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index))
export const jsonLines = (lines) => lines.map((line) => `${JSON.stringify(line)}\n`).join('')

export function chat(system, messages, extra = {}) {
  return { model: GPT, messages: [{ role: 'system', content: system }, ...messages], ...extra }
}

export function claude(system, messages, extra = {}) {
  return { model: CLAUDE, max_tokens: 100, system, messages, ...extra }
}

export function tool(name, properties = { city: { type: 'string' }, days: { type: 'integer' } } as object) {
  return {
    type: 'function',
    function: { name, description: `Looks up ${name}.`, parameters: { type: 'object', properties } },
  }
}

/** The messages of a conversation's request number `turn`, from 0. Each is some 200 tokens. */
export function history(turn, topic = 'a') {
  const text = (kind, at) => handbook(200, `${topic} ${kind} ${'abcdefghijklmnopqrstuvwxyz'[at]}`)
  return [
    user(text('question', 0)),
    ...times(turn, (at) => [reply(text('answer', at)), user(text('question', at + 1))]).flat(),
  ]
}

export function clock(second) {
  return new Date(Date.UTC(2026, 6, 18, 14, 32, second)).toISOString()
}

export function replayLines(t, lines, options = {}) {
  return replay([scratchFile(t, 'log.jsonl', jsonLines(lines))], options)
}

/** Lines of words that no other seed gives. */
export function passage(seed, words = 300) {
  const word = (at) => `w${((seed + 1) * 1_000_003 + at * (seed + 7919)).toString(36)}q`
  return times(words, (at) => `${word(at)}${at % 10 === 9 && at < words - 1 ? '\n' : ' '}`)
    .join('')
    .trim()
}

/** Writes `{ path: lines, text or bytes }` to a new folder. */
export function folderOf(t, files) {
  const folder = scratchFolder(t)
  for (const [name, content] of Object.entries<any>(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), Array.isArray(content) ? jsonLines(content) : content)
  }
  return folder
}

export const leftOutOf = ({ leftOut }) => Object.fromEntries(leftOut.map(({ reason, count }) => [reason, count]))

/** A line of a Claude Code transcript. */
export function replyLine(n, usage = {}, { message = {}, ...rest } = {} as any) {
  const counts = {
    input_tokens: 10,
    cache_read_input_tokens: 20_000,
    cache_creation_input_tokens: 0,
    output_tokens: 500,
  }
  const whole = { id: `msg_${n}`, model: CLAUDE, stop_reason: 'end_turn', usage: { ...counts, ...usage }, ...message }
  return { type: 'assistant', sessionId: 's', requestId: `req_${n}`, timestamp: clock(n), message: whole, ...rest }
}

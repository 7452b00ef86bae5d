import { Rope } from '../../cache/conversations/rope.ts'
import type { Conversation, Part } from '../../prompt/conversation.ts'
import { WIDEST_UNIT } from '../../prompt/limits.ts'
import { type EngineMessage, systemMessage } from '../../prompt/messages.ts'
import { messageJson, toolsJson } from './messages.ts'

/** The messages and tools of the engine's request, in JSON. It is what the engine is sent and what a template renders. */
export interface EnginePrompt {
  /** The opening system message and a comma, or nothing. */
  readonly system: Buffer
  /** The other messages, each with a comma after it, and the offset at which each ends. */
  readonly messages: Rope
  readonly ends: readonly number[]
  /** A letter for each of those: `s`ystem, `u`ser, `t`ool, and for an assistant `c`alls or `a`nswer. */
  readonly roles: string
  /** The tools between commas, or nothing. */
  readonly tools: Buffer
  /** What `tools` was written from. */
  readonly toolParts: Conversation['tools']
}

const NOTHING = Buffer.alloc(0)
const COMMA = 0x2c
/** Anything shorter is written again as quickly as it is looked up. */
const MIN_SHARED_BYTES = 512
const SCRATCH_BYTES = 1 << 20

/** Conversations that share their system prompt or their tools hold one list of parts, and so one copy of its JSON. */
const written = new WeakMap<readonly Part[], Buffer>()
let scratch: Buffer | undefined

/** Writes `added` after the first `kept` messages of an earlier turn. */
export function writePrompt(
  { system, tools }: Pick<Conversation, 'system' | 'tools'>,
  added: readonly EngineMessage[],
  earlier?: EnginePrompt,
  kept = 0,
): EnginePrompt {
  const ends = earlier?.ends.slice(0, kept) ?? []
  const start = ends.at(-1) ?? 0
  const texts = added.map(messageJson)
  const room = texts.reduce((sum, text) => sum + text.length * WIDEST_UNIT + 1, 0)
  // Measuring the text first would take as long as encoding it.
  scratch ??= Buffer.allocUnsafeSlow(SCRATCH_BYTES)
  const buffer = room <= SCRATCH_BYTES ? scratch : Buffer.allocUnsafeSlow(room)
  let length = 0
  for (const text of texts) {
    length += buffer.write(text, length)
    buffer[length++] = COMMA
    ends.push(start + length)
  }
  const messages = (earlier?.messages ?? Rope.EMPTY).replace(start, buffer.subarray(0, length))
  const letters = added.map(({ role, calls }) => (calls.length > 0 ? 'c' : role[0]))
  const roles = (earlier?.roles.slice(0, kept) ?? '') + letters.join('')
  return { system: once(system, systemJson), messages, ends, roles, tools: once(tools, toolsJson), toolParts: tools }
}

function systemJson(parts: readonly Part[]): string {
  const message = systemMessage(parts)
  return message ? `${messageJson(message)},` : ''
}

function once<Parts extends readonly Part[]>(parts: Parts, write: (parts: Parts) => string): Buffer {
  let bytes = parts.length === 0 ? NOTHING : written.get(parts)
  if (bytes) return bytes
  const json = write(parts)
  bytes = Buffer.allocUnsafeSlow(Buffer.byteLength(json))
  bytes.write(json)
  if (bytes.length >= MIN_SHARED_BYTES) written.set(parts, bytes)
  return bytes
}

/** A request's JSON in pieces. `opening` and `closing` are its other members, each with a comma on the inner side. */
export function requestChunks(
  opening: string,
  messages: readonly Buffer[],
  tools: readonly Buffer[],
  closing: string,
): Buffer[] {
  const chunks = [Buffer.from(`{${opening}"messages":[`), ...messages.filter(({ length }) => length > 0)]
  if (chunks.length > 1) chunks.push((chunks.pop() as Buffer).subarray(0, -1))
  if (tools.some(({ length }) => length > 0)) chunks.push(BETWEEN, ...tools)
  chunks.push(Buffer.from(`]${closing}}`))
  return chunks
}

const BETWEEN = Buffer.from('],"tools":[')

import { copyOf, Rope } from '../../cache/conversations/rope.ts'
import { LARGE_BODY_BYTES } from '../../json/limits.ts'
import type { Sliced } from '../../native/time-slices.ts'
import type { Conversation, Part } from '../../prompt/conversation.ts'
import { type EngineMessage, systemMessage } from '../../prompt/messages.ts'
import { JsonWriter, type Quote } from './json-writer.ts'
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
/** Anything shorter is written again as quickly as it is looked up. */
const MIN_SHARED_BYTES = 512

/** Conversations that share their system prompt or their tools hold one list of parts, and so one copy of its JSON. */
const written = new WeakMap<readonly Part[], Buffer>()

/** Writes `added` after the first `kept` messages of an earlier turn. */
export function* writePrompt(
  head: Pick<Conversation, 'system' | 'tools'>,
  added: readonly EngineMessage[],
  earlier?: EnginePrompt,
  kept = 0,
): Sliced<EnginePrompt> {
  const ends = earlier?.ends.slice(0, kept) ?? []
  const start = ends.at(-1) ?? 0
  const writer = new JsonWriter()
  for (const message of added) {
    yield* writer.write(`${messageJson(message, writer.quote)},`)
    ends.push(start + writer.length)
  }
  const bytes = writer.end()
  // Megabytes are not copied again.
  const isOwn = start === 0 && bytes.length > LARGE_BODY_BYTES && !writer.borrowed
  const messages = isOwn ? Rope.of(bytes) : (earlier?.messages ?? Rope.EMPTY).replace(start, bytes)
  const letters = added.map(({ role, calls }) => (calls.length > 0 ? 'c' : role[0]))
  const roles = (earlier?.roles.slice(0, kept) ?? '') + letters.join('')
  const system = known(head.system) ?? (yield* writeShared(head.system, systemJson))
  const tools =
    known(head.tools) ?? (yield* writeShared(head.tools, (parts, quote) => toolsJson(parts, undefined, quote)))
  return { system, messages, ends, roles, tools, toolParts: head.tools }
}

function systemJson(parts: readonly Part[], quote: Quote): string {
  const message = systemMessage(parts)
  return message ? `${messageJson(message, quote)},` : ''
}

function known(parts: readonly Part[]): Buffer | undefined {
  return parts.length === 0 ? NOTHING : written.get(parts)
}

function* writeShared<Parts extends readonly Part[]>(
  parts: Parts,
  json: (parts: Parts, quote: Quote) => string,
): Sliced<Buffer> {
  const writer = new JsonWriter()
  yield* writer.write(json(parts, writer.quote))
  const bytes = copyOf(writer.end())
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

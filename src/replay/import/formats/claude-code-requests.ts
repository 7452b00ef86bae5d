// Newer transcripts hold each request in pieces. `api-request-shape` has the system prompt and the tools, and
// `api-request` the settings, the markers and the hash of each message: the first `keep` of its `base`, then its `tail`.
// A message is an `api-request-blob`, or else the transcript's own lines.
import { hash } from 'node:crypto'
import { RequestBody } from '../../../json/body.ts'
import { isObject, type JsonObject } from '../../../json/values.ts'
import { objectsIn } from '../../../protocols/usage/fields.ts'
import type { ImportContext } from '../context.ts'
import { decompressed } from '../decompress.ts'
import type { LogEntry } from '../entry.ts'
import { LogFile } from '../file.ts'
import type { LogPlace } from '../read.ts'
import { RecordSplitter } from '../records.ts'
import { parseTime } from '../time.ts'
import { objectIn } from './format.ts'

/** A transcript is held whole while its requests are rebuilt. */
const MAX_FILE_BYTES = 64 * 1024 * 1024
/** The lines of one message: a reply's blocks, or the results of its tool calls. */
const MAX_LINES_JOINED = 32

/** Rebuilds requests on demand, and keeps the pieces of the last transcript. */
export class TranscriptRequests {
  readonly #context: ImportContext
  #last: { file: string; pieces: Promise<RequestPieces> } | undefined

  constructor(context: ImportContext) {
    this.#context = context
  }

  /** The request that the reply on this line answers. */
  async requestAt({ file, line }: LogPlace): Promise<LogEntry | undefined> {
    if (!this.#context.filesWithRequests.has(file) || file === '-') return undefined
    if (this.#last?.file !== file) this.#last = { file, pieces: piecesOf(file) }
    return (await this.#last.pieces).requestAt(line)
  }
}

async function piecesOf(path: string): Promise<RequestPieces> {
  const [pieces, splitter, file] = [new RequestPieces(), new RecordSplitter(true), await LogFile.open(path)]
  // A pipe cannot be read again.
  if (file.size === undefined) return pieces
  const add = (records: ReturnType<RecordSplitter['end']>): void => {
    for (const record of records) if ('bytes' in record) pieces.add(objectIn(record.bytes.toString()), record.line)
  }
  let size = 0
  try {
    for await (const chunk of decompressed(file.chunks())) {
      add(splitter.push(Buffer.from(chunk)))
      size += chunk.length
      if (size > MAX_FILE_BYTES) break
    }
    add(splitter.end())
  } catch {
    // The first reading has reported the damage, and the pieces before it serve.
  }
  return pieces
}

class RequestPieces {
  readonly #shapes = new Map<unknown, JsonObject>()
  readonly #messages = new Map<unknown, JsonObject>()
  readonly #requests = new Map<unknown, JsonObject>()
  readonly #replies = new Map<number, JsonObject>()
  /** The blocks of each line since the last request, by its reply's id or else its role. */
  #recent = new Map<unknown, { role: unknown; lines: unknown[][] }>()

  add(line: JsonObject, number: number): void {
    const { type, message } = line
    if (type === 'api-request-shape') this.#shapes.set(line.shapeHash, objectIn(line.shape))
    else if (type === 'api-request-blob') this.#messages.set(line.hash, objectIn(message))
    else if (type === 'api-request') {
      this.#requests.set(line.id, line)
      this.#hashRecent()
    } else if ((type === 'user' || type === 'assistant') && isObject(message)) {
      if (line.requestRef != null) this.#replies.set(number, line)
      const turn = this.#recent.get(message.id ?? type) ?? { role: type, lines: [] }
      turn.lines.push(blocksOf(message.content))
      this.#recent.set(message.id ?? type, turn)
    }
  }

  /** The hash settles which lines made a message, so a wrong guess here is never used. */
  #hashRecent(): void {
    for (const { role, lines } of this.#recent.values()) {
      const starts = role === 'user' ? lines.slice(0, MAX_LINES_JOINED).keys() : [0]
      const runs = [...starts].map((start) => lines.slice(start).flat())
      for (const content of role === 'user' && lines.length > 1 ? [...runs, ...lines] : runs) {
        const message = { role, content }
        this.#messages.set(hash('sha256', JSON.stringify(message, withSortedKeys)), message)
      }
    }
    this.#recent = new Map()
  }

  requestAt(line: number): LogEntry | undefined {
    const reply = this.#replies.get(line)
    const request = this.#requests.get(reply?.requestRef)
    const shape = this.#shapes.get(request?.shapeHash)
    const hashes = request && this.#hashesOf(request)
    if (!reply || !request || !shape || !hashes) return undefined
    // A message that cannot be found still compares rightly, by its hash.
    const messages = hashes.map(
      (one) => this.#messages.get(one) ?? { role: 'user', content: blocksOf(`(message ${one})`) },
    )
    const { betas: _, ...settings } = objectIn(request.params)
    const body: JsonObject = structuredClone({ ...settings, ...shape, messages })
    body.messages = (body.messages as JsonObject[]).map((message) => structuredClone(message))
    for (const { path, value } of objectsIn(request.cacheControl)) {
      const block = Array.isArray(path) ? path.reduce(memberOf, body) : undefined
      if (isObject(block)) block.cache_control = value
    }
    const { usage } = objectIn(reply.message)
    const [time, replyTime] = [parseTime(request.timestamp), parseTime(reply.timestamp)]
    return {
      endpoint: 'messages',
      body: RequestBody.from(body),
      usage: objectIn(usage),
      time,
      replyTime,
      tenant: undefined,
    }
  }

  #hashesOf(last: JsonObject): unknown[] | undefined {
    const chain = [last]
    for (let request = last; request.keep; chain.push(request)) {
      const base = this.#requests.get(request.base)
      if (!base || chain.length > this.#requests.size) return undefined
      request = base
    }
    const hashes: unknown[] = []
    for (const { keep = 0, tail } of chain.reverse()) {
      if (!Array.isArray(tail) || !Number.isInteger(keep) || Number(keep) < 0 || Number(keep) > hashes.length)
        return undefined
      hashes.length = keep as number
      for (const one of tail) hashes.push(one)
    }
    return hashes
  }
}

function blocksOf(content: unknown): unknown[] {
  return Array.isArray(content) ? content : [{ type: 'text', text: content }]
}

function memberOf(owner: unknown, key: unknown): unknown {
  return typeof owner === 'object' && owner && Object.hasOwn(owner, String(key))
    ? (owner as JsonObject)[String(key)]
    : undefined
}

function withSortedKeys(_key: string, value: unknown): unknown {
  return isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value
}

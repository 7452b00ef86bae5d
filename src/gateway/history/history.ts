import { StringDecoder } from 'node:string_decoder'
import { CachemeterError } from '../../errors.ts'
import { RequestBody } from '../../json/body.ts'
import { childrenOf, OPEN_ARRAY, QUOTE } from '../../json/json-spans.ts'
import { bodyTooLarge, MAX_BODY_BYTES, MAX_PARTS, tooManyParts } from '../../json/limits.ts'
import { invalid } from '../../json/path.ts'
import { isObject, type JsonObject, jsonObject, stringify } from '../../json/values.ts'
import { byteSlicesOf, inSlices, SLICE_LENGTH, type Sliced } from '../../native/time-slices.ts'
import type { Conversation, Part } from '../../prompt/conversation.ts'
import { unknownHistory } from '../../protocols/errors.ts'
import type { HistoryEntry, HistoryStore } from './store.ts'

/** A Responses request with all that it refers to written out. */
export interface Expanded {
  /** Absent where it refers to nothing. */
  readonly body: Buffer | undefined
  readonly previousId: string | undefined
  /** How many items of earlier turns now stand before the request's own. */
  readonly earlierItems: number
  /** Keeps the turn for later requests. Absent under `store: false`. */
  readonly remember: ((response: StoredResponse) => Promise<void>) | undefined
}

export interface StoredResponse {
  readonly id: string
  readonly output: readonly { readonly id: string; readonly type?: string }[]
}

/** One response's own input and output. Earlier turns are named and not copied, so a conversation is held once. */
interface Turn {
  /** The ids of the turns just before it, oldest first. */
  readonly ancestors: readonly string[]
  /** The ids of its output, each of which is also stored alone. */
  readonly outputIds: readonly string[]
  /** The JSON of each item. */
  readonly items: readonly string[]
}

/** A conversation is read this many turns a round trip. */
const NAMED_ANCESTORS = 32
const PREVIOUS = 'previous_response_id'

const turnKey = (id: string): string => `turn:${id}`
const itemKey = (id: string): string => `item:${id}`
const responseKey = (id: string): string => `response:${id}`

/** JSON without spacing holds no line break. V8 adds strings without the copy that `join` makes. */
const writeTurn = ({ items, ...head }: Turn): string =>
  items.reduce((text, item) => `${text}\n${item}`, stringify(head))

function readTurn(text: string): Turn {
  const [head = '', ...items] = text.split('\n')
  return { ...JSON.parse(head), items }
}

function referenceOf(item: unknown): string | undefined {
  if (!isObject(item) || typeof item.id !== 'string') return undefined
  return item.type === 'item_reference' || (item.type == null && item.role === undefined) ? item.id : undefined
}

function refersToHistory({ body, messages }: Conversation): boolean {
  const isReference = (part: Part): boolean =>
    part.kind === 'other' && (part.type === 'item_reference' || part.type === 'untyped')
  return body.value[PREVIOUS] != null || messages.some(isReference)
}

/** A line break within JSON can only be spacing. */
function* onOneLine(json: Buffer): Sliced<string> {
  yield
  // Nearly every item is short, and a decoder of its own would take three times as long.
  if (json.length <= SLICE_LENGTH) return json.toString().replaceAll('\n', ' ')
  const decoder = new StringDecoder()
  let line = ''
  for (const slice of byteSlicesOf(json)) {
    line += decoder.write(slice).replaceAll('\n', ' ')
    yield
  }
  return line
}

/** The JSON of each item of a request's input. */
function* inputTexts(bytes: Buffer): Sliced<string[]> {
  const input = childrenOf(bytes)?.get('input')
  if (input?.[0] === QUOTE) return [`{"role":"user","content":${yield* onOneLine(input)}}`]
  const items = input?.[0] === OPEN_ARRAY ? childrenOf(input) : undefined
  if (!items) {
    const sent = yield* RequestBody.read(bytes)
    return inputOf(sent.value).map((item, index) => sent.json(item, ['input', index]))
  }
  const texts: string[] = []
  for (const item of items.values()) texts.push(yield* onOneLine(item))
  return texts
}

/** What `previous_response_id` and `item_reference` stand for, by tenant. */
export class History {
  readonly #store: HistoryStore

  constructor(store: HistoryStore) {
    this.#store = store
  }

  /** `read` is what the meter made of the request. One that refers to nothing is not parsed again. */
  async expand(tenant: string, bytes: Buffer, read?: Conversation): Promise<Expanded> {
    if (read && !refersToHistory(read)) {
      const remember = async (response: StoredResponse): Promise<void> =>
        this.#remember(tenant, response, [], await inSlices(inputTexts(bytes)))
      return {
        body: undefined,
        previousId: undefined,
        earlierItems: 0,
        remember: read.body.value.store === false ? undefined : remember,
      }
    }
    return this.#expand(tenant, await inSlices(RequestBody.read(bytes)))
  }

  async #expand(tenant: string, sent: RequestBody): Promise<Expanded> {
    const previousId = sent.value[PREVIOUS] ?? undefined
    if (previousId !== undefined && typeof previousId !== 'string') throw invalid([PREVIOUS], 'must be a string')
    const input = inputOf(sent.value)
    const turns = previousId === undefined ? [] : await this.#turnsUpTo(tenant, previousId)
    const referenced = await this.#referenced(tenant, input)
    const ownItems = (): string[] =>
      input.map((item, index) => referenced.get(index) ?? sent.json(item, ['input', index]))

    const earlier = turns.flatMap((turn) => turn.items)
    const unchanged = previousId === undefined && referenced.size === 0
    const ancestors = previousId === undefined ? [] : [...(turns.at(-1) as Turn).ancestors, previousId]
    const remember = async (response: StoredResponse): Promise<void> =>
      this.#remember(tenant, response, ancestors.slice(-NAMED_ANCESTORS), ownItems())
    return {
      body: unchanged
        ? undefined
        : withInput(sent.edited({ ...sent.value, [PREVIOUS]: undefined }), [...earlier, ...ownItems()]),
      previousId,
      earlierItems: earlier.length,
      remember: sent.value.store === false ? undefined : remember,
    }
  }

  /** The JSON of a stored response. */
  async retrieve(tenant: string, id: string): Promise<string> {
    const [response] = await this.#store.get(tenant, [responseKey(id)])
    if (response === undefined) throw notStored(id)
    return response
  }

  async delete(tenant: string, id: string): Promise<void> {
    const [turn] = await this.#store.get(tenant, [turnKey(id)])
    await this.#store.delete(tenant, [
      turnKey(id),
      responseKey(id),
      ...(turn ? readTurn(turn).outputIds : []).map(itemKey),
    ])
    if (turn === undefined) throw notStored(id)
  }

  /** Deletes all that is stored for a tenant. */
  forget(tenant: string): Promise<void> {
    return this.#store.forget(tenant)
  }

  close(): Promise<void> {
    return this.#store.close()
  }

  #remember(tenant: string, response: StoredResponse, ancestors: string[], input: string[]): Promise<void> {
    const outputIds = response.output.map((item) => item.id)
    const output = response.output.map(stringify)
    // A summary replaces all that came before it.
    if (response.output[0]?.type === 'compaction') [ancestors, input] = [[], []]
    return this.#store.put(tenant, [
      [responseKey(response.id), stringify(response)],
      ...outputIds.map((id, index): HistoryEntry => [itemKey(id), output[index] as string]),
      [turnKey(response.id), writeTurn({ ancestors, outputIds, items: [...input, ...output] })],
    ])
  }

  /** Every turn of a conversation, oldest first. One that has lost any turn is refused whole. */
  async #turnsUpTo(tenant: string, id: string): Promise<Turn[]> {
    const rounds: Turn[][] = []
    for (let ids: readonly string[] = [id]; ids.length > 0; ids = rounds.at(-1)?.[0]?.ancestors ?? []) {
      const texts = await this.#store.get(tenant, ids.map(turnKey))
      if (texts.includes(undefined)) throw unknownHistory([PREVIOUS], id)
      rounds.push((texts as string[]).map(readTurn))
    }
    return rounds.reverse().flat()
  }

  /** The JSON that each reference stands for, by its place in the input. */
  async #referenced(tenant: string, input: readonly unknown[]): Promise<Map<number, string>> {
    const references = input.map(referenceOf)
    const ids = [...new Set(references)].filter((id) => id !== undefined)
    const found = new Map<number, string>()
    if (ids.length === 0) return found
    const texts = await this.#store.get(tenant, ids.map(itemKey))
    const byId = new Map(ids.map((id, index) => [id, texts[index]]))
    for (const [index, id] of references.entries()) {
      if (id === undefined) continue
      const text = byId.get(id)
      if (text === undefined) throw unknownHistory(['input', index, 'id'], id)
      found.set(index, text)
    }
    return found
  }
}

function notStored(id: string): CachemeterError {
  return new CachemeterError('not_found', `no response ${JSON.stringify(id)} is stored`)
}

export function inputOf({ input }: JsonObject): readonly unknown[] {
  if (typeof input === 'string') return [{ role: 'user', content: input }]
  if (input != null && !Array.isArray(input)) throw invalid(['input'], 'must be a string or an array of items')
  if (input && input.length > MAX_PARTS) throw tooManyParts('input')
  return input ?? []
}

export function withInput(sent: RequestBody, items: readonly string[]): Buffer {
  // A short request can refer to one long item many times.
  if (items.reduce((length, item) => length + item.length, 0) > MAX_BODY_BYTES) throw bodyTooLarge('input')
  const rest = Object.entries(sent.value).filter(([key, value]) => key !== 'input' && value !== undefined)
  const members = Object.fromEntries(rest.map(([key, value]) => [key, sent.json(value, [key])]))
  return Buffer.from(jsonObject({ ...members, input: `[${items.join(',')}]` }))
}

/** An error about the expanded input, with the index that the caller gave the item. */
export function asSent(error: unknown, { earlierItems }: Expanded): unknown {
  if (!(error instanceof CachemeterError) || earlierItems === 0) return error
  const [place, index] = error.param?.match(/^input\[(\d+)\]/) ?? []
  if (!place) return error
  const own = Number(index) - earlierItems
  const restate = (text: string): string => text.replace(place, own < 0 ? PREVIOUS : `input[${own}]`)
  const param = own < 0 ? PREVIOUS : restate(error.param as string)
  return new CachemeterError(error.code, restate(error.message), { param, status: error.status })
}

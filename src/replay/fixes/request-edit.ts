import type { Breakpoint } from '../../cache/markers.ts'
import { RequestBody } from '../../json/body.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { Model } from '../../meter/models.ts'
import { valueAt } from '../../misses/compare/place.ts'
import type { Conversation, Endpoint, Part } from '../../prompt/conversation.ts'
import { LIST_KEYS, readRequest } from '../../protocols/read.ts'
import { EditableBody } from './editable-body.ts'
import type { ClusterShape, Fix } from './fix.ts'
import { type MarkerPlan, noMarkerChanges, remark } from './markers.ts'

/** Where text can be moved from: the system prompt, or the user's text in the first turns. */
export type MoveSource = 'system' | 'opening'

/** Stands between the texts of a scope. No prompt holds it. */
export const SEPARATOR = '\uffff'

/** Stands in for a turn of the user's whose text has all been moved, since a reply must follow something. */
export const POINTER = 'See the end of the last message.'

/** The parts of the messages before the model's reply to the user's turn number `turns`. */
function openingOf({ messages }: Conversation, turns: number): Part[] {
  let replies = 0
  const end = messages.findIndex(
    ({ role }, at) => role === 'assistant' && messages[at - 1]?.role !== role && ++replies === turns,
  )
  return messages.slice(0, end < 0 ? undefined : end)
}

const isWritten = (part: Part): boolean => part.kind === 'text' && part.text !== ''

function partsIn(conversation: Conversation, scope: MoveSource, turns: number): Part[] {
  const parts = scope === 'system' ? conversation.system : openingOf(conversation, turns)
  return parts.filter((part) => isWritten(part) && part.role !== 'assistant')
}

const textOf = (part: Part): string => (part.kind === 'text' ? part.text : '')

export function textIn(conversation: Conversation, scope: MoveSource, turns = 1): string {
  return partsIn(conversation, scope, turns).map(textOf).join(SEPARATOR)
}

/** A request on its way through the fixes. Each edits it, or says what is to be done once all have had their turn. */
export class RequestEdit {
  readonly endpoint: Endpoint
  readonly model: Model
  readonly body: EditableBody
  /** The request's markers as it was sent. */
  readonly sentMarkers: readonly Breakpoint[]
  readonly markers: MarkerPlan = noMarkerChanges()
  /** Text that goes to the end of the first user message, and to the end of the last. */
  readonly toOpening: string[] = []
  readonly toEnd: string[] = []
  readonly #emptied = new Set<unknown>()
  /** How many turns text was moved from. */
  #turns = 1

  /** The request as it was read, until a fix may have changed it. */
  #unedited: Conversation | undefined

  constructor(sent: Conversation, model: Model, sentMarkers: readonly Breakpoint[]) {
    const { endpoint, body } = sent
    this.#unedited = sent
    this.endpoint = endpoint
    this.model = model
    this.body = new EditableBody(body)
    this.sentMarkers = sentMarkers
  }

  get request(): JsonObject {
    return this.body.value
  }

  apply(fix: Fix, shape: ClusterShape): void {
    fix.apply(this, shape)
    this.#unedited = undefined
  }

  read(): Conversation {
    return readRequest(this.endpoint, RequestBody.ofSize(this.request, 0))
  }

  /** `rewrite` gets `textIn` the scope, and must keep its separators. It gives undefined to change nothing. */
  editText(scope: MoveSource, rewrite: (text: string) => string | undefined, turns = 1): void {
    const parts = partsIn(this.#unedited ?? this.read(), scope, turns)
    this.#unedited = undefined
    const texts = rewrite(parts.map(textOf).join(SEPARATOR))?.split(SEPARATOR)
    if (texts?.length !== parts.length) return
    for (const [at, part] of parts.entries()) {
      const [before, after] = [textOf(part), texts[at] as string]
      if (before === after) continue
      const [owner, key] = this.#placeOf(part)
      const sent = owner[key]
      if (typeof sent !== 'string') continue
      // An attribution line stands before the text, and stays. Providers refuse a block of white space.
      owner[key] = sent.slice(0, sent.length - before.length) + (after.trim() && after)
      if (owner[key] === '') this.#emptied.add(owner)
    }
    if (scope !== 'opening') return
    this.#turns = Math.max(this.#turns, turns)
    if (this.#emptied.size > 0) this.#pointFromEmptyTurns(parts)
  }

  finish(shape: ClusterShape): RequestBody {
    if (this.markers.moved === 'opening')
      this.markers.openingParts = openingOf(this.read(), this.#turns).filter(isWritten).length
    this.#append(this.toOpening, 'opening')
    remark(this, shape)
    this.#append(this.toEnd, 'end')
    if (this.#emptied.size > 0) this.#prune()
    return this.body.toBody()
  }

  #pointFromEmptyTurns(edited: readonly Part[]): void {
    let empty: Part | undefined
    let hasContent = false
    for (const part of this.read().messages) {
      if (part.role !== 'assistant') {
        hasContent ||= part.kind !== 'text' || part.text !== ''
        empty ??= edited.find(({ path }) => path[1] === part.path[1])
        continue
      }
      if (empty && !hasContent) {
        const [owner, key] = this.#placeOf(empty)
        owner[key] = POINTER
      }
      ;[empty, hasContent] = [undefined, false]
    }
  }

  #placeOf({ path }: Part): [JsonObject, string] {
    const sent = valueAt(this.request, path)
    if (!isObject(sent)) return [valueAt(this.request, path.slice(0, -1)) as JsonObject, String(path.at(-1))]
    return [sent, 'text']
  }

  #append(texts: readonly string[], where: 'opening' | 'end'): void {
    if (texts.length === 0) return
    const text = texts.join('\n')
    const key = LIST_KEYS[this.endpoint]
    const sent = this.request[key] ?? []
    const items = (typeof sent === 'string' ? [{ role: 'user', content: sent }] : sent) as JsonObject[]
    this.request[key] = items
    // A closing assistant message is the start of the reply, and stays last.
    const end = items.at(-1)?.role === 'assistant' ? items.length - 1 : items.length
    const message = where === 'opening' ? items.find(({ role }) => role === 'user') : items[end - 1]
    if (message?.role !== 'user') return void items.splice(end, 0, { role: 'user', content: text })

    const { content } = message
    const type = this.endpoint === 'responses' ? 'input_text' : 'text'
    if (Array.isArray(content)) content.push({ type, text })
    else if (!content) message.content = text
    else if (this.model.policy.stores !== 'markers') message.content = `${content}\n\n${text}`
    else message.content = [content, text].map((one) => ({ type, text: one }))
  }

  /** Takes out the blocks and the messages that a move has left empty. */
  #prune(): void {
    const { request } = this
    const kept = (list: unknown[]): unknown[] =>
      list.filter((item) => {
        if (!isObject(item)) return true
        if (!Array.isArray(item.content) || item.content.length === 0) {
          return !this.#emptied.has(item) || (item.text ?? item.content) !== ''
        }
        const content = kept(item.content)
        item.content = content
        return content.length > 0
      })
    for (const key of ['system', 'instructions', LIST_KEYS[this.endpoint]]) {
      const value = request[key]
      const left = Array.isArray(value) ? kept(value) : value
      request[key] = left
      if (left === undefined || (left as string | unknown[] | null)?.length === 0) delete request[key]
    }
  }
}

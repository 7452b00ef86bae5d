import { randomBytes } from 'node:crypto'
import { CachemeterError } from '../../errors.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import { type CallDelta, grown, type ToolCall } from '../../protocols/reply.ts'

const textOf = (value: unknown): string => (typeof value === 'string' ? value : '')

/**
 * Puts one choice's tool calls together from their fragments. Engines leave out ids and indexes, repeat or blank the
 * name, and reuse an index for the next call, so none of these alone tells one call from another.
 */
export class CallAssembler {
  readonly #calls: ToolCall[]
  readonly #byIndex = new Map<unknown, ToolCall>()
  readonly #byId = new Map<string, ToolCall>()
  /** The id that the engine gave each call. */
  readonly #sentIds = new Map<ToolCall, string>()
  readonly #nesting = new Map<ToolCall, Nesting>()
  readonly #clientId: (engineId: string) => string
  #last: ToolCall | undefined

  constructor(calls: ToolCall[], clientId: (engineId: string) => string) {
    this.#clientId = clientId
    this.#calls = calls
  }

  /** Gives nothing while the call lacks its name. `whole` says that the fragment is a call of its own. */
  add(fragment: JsonObject, sentArguments: string, whole: boolean): CallDelta | undefined {
    const id = textOf(fragment.id)
    const name = isObject(fragment.function) ? textOf(fragment.function.name) : ''
    const index = fragment.index ?? undefined
    let call = index === undefined ? (this.#byId.get(id) ?? this.#last) : this.#byIndex.get(index)
    if (!call && !id && !name && !sentArguments) return undefined
    if (!call || whole || this.#startsAnother(call, id, name, sentArguments)) {
      call = { index: this.#calls.length, id: '', name: '', arguments: '' }
      this.#calls.push(call)
      this.#nesting.set(call, new Nesting())
      if (index !== undefined) this.#byIndex.set(index, call)
      if (id) this.#byId.set(id, call)
    }
    this.#last = call
    call.arguments = grown(call.arguments, sentArguments)
    if (!whole) this.#nesting.get(call)?.push(sentArguments)
    if (call.name) return sentArguments ? { call, opens: false, arguments: sentArguments } : undefined
    call.id ||= id
    if (!name) return undefined
    call.name = name
    this.#sentIds.set(call, call.id)
    call.id = call.id ? this.#clientId(call.id) : `call_${randomBytes(12).toString('hex')}`
    return { call, opens: true, arguments: call.arguments }
  }

  checkNamed(): void {
    if (this.#calls.some((call) => !call.name)) {
      throw new CachemeterError('upstream_error', 'the engine sent a tool call without a name')
    }
  }

  #startsAnother(call: ToolCall, id: string, name: string, sentArguments: string): boolean {
    if (!name || !call.name) return false
    if (name !== call.name) return true
    if (id !== '' && id !== this.#sentIds.get(call)) return /^\s*(\{|null$|$)/.test(sentArguments)
    return sentArguments.startsWith('{') && this.#nesting.get(call)?.closed === true
  }
}

/** Follows JSON as it arrives. Parsing all of it at each fragment would take quadratic time. */
class Nesting {
  #begun = false
  #depth = 0
  #inString = false
  #escaped = false

  /** Whether something has come, and all that it opened is closed. */
  get closed(): boolean {
    return this.#begun && this.#depth === 0 && !this.#inString
  }

  push(fragment: string): void {
    for (const character of fragment) {
      this.#begun ||= character > ' '
      if (this.#escaped) this.#escaped = false
      else if (character === '"') this.#inString = !this.#inString
      else if (this.#inString) this.#escaped = character === '\\'
      else if (character === '{' || character === '[') this.#depth++
      else if (character === '}' || character === ']') this.#depth--
    }
  }
}

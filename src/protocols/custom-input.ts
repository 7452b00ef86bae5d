import { isObject } from '../json/values.ts'
import type { Conversation, ToolPart } from '../prompt/conversation.ts'
import { allTools } from '../prompt/engine-tools.ts'
import { parseJson } from './reply.ts'

const OPENING = /^\s*\{\s*"input"\s*:\s*"/
/** Arguments that have not shown the opening by this length never will. */
const MAX_OPENING = 64
/** One escape or a run of plain text. A pair's first half waits for its second. */
const PIECE =
  /[^"\\]+|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u(?![dD][89abAB])....|\\u....(?=[^\\]|\\[^u]|\\u(?![dD][c-fC-F])..)|\\[^u]/sy

/** Finds the tool that the engine called by this name. */
export function toolFinder(conversation: Conversation): (name: string) => ToolPart | undefined {
  let byName: Map<string, ToolPart> | undefined
  return (name) => {
    byName ??= new Map(allTools(conversation).flatMap((tool) => (tool.kind === 'tool' ? [[tool.name, tool]] : [])))
    return byName.get(name)
  }
}

/** Takes a custom tool's free text out of the arguments `{"input":"…"}`, as they arrive. */
export class CustomInput {
  /** The text so far. */
  text = ''
  #unread = ''
  #state: 'before' | 'within' | 'after' = 'before'

  static of(wholeArguments: string): string {
    const input = new CustomInput()
    return input.push(wholeArguments) + input.end()
  }

  /** Gives the text that this fragment adds. */
  push(fragment: string): string {
    if (this.#state === 'after') return ''
    const hopeless = this.#unread.length >= MAX_OPENING
    this.#unread += fragment
    if (this.#state === 'before') {
      const opening = hopeless ? null : OPENING.exec(this.#unread.slice(0, MAX_OPENING))
      if (!opening) return ''
      this.#unread = this.#unread.slice(opening[0].length)
      this.#state = 'within'
    }
    let added = ''
    let read = 0
    PIECE.lastIndex = 0
    for (let piece = PIECE.exec(this.#unread); piece; piece = PIECE.exec(this.#unread)) {
      added += piece[0].startsWith('\\') ? (parseJson(`"${piece[0]}"`) ?? piece[0]) : piece[0]
      read = PIECE.lastIndex
    }
    this.#unread = this.#unread.slice(read)
    if (this.#unread.startsWith('"')) this.#state = 'after'
    this.text += added
    return added
  }

  /** Gives what was held back. A model that ignored the wrapper has its arguments taken as the text. */
  end(): string {
    if (this.#state !== 'before') return ''
    this.#state = 'after'
    const value = parseJson(this.#unread)
    const input = isObject(value) ? value.input : value
    this.text = typeof input === 'string' ? input : this.#unread
    return this.text
  }
}

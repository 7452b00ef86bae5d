// Most events of a stream differ only in one JSON string. A shape matches those, so that they need no parsing.
import { LRUCache } from 'lru-cache'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { Delta } from '../../protocols/reply.ts'

export interface EventShape {
  /** Matches one whole event at its `lastIndex`, and captures its text, still escaped and without the quotes. */
  readonly pattern: RegExp
  /** Puts a text into such an event, once it is parsed. */
  setText(chunk: JsonObject, text: string): void
}

const MAX_EVENT_LENGTH = 4096
const TOKEN = /("(?:[^"\\]|\\.)*")(\s*:)?|-?\d[\d.eE+-]*|[^"\d-]+/g
/** The bound keeps the matcher's stack small. A longer text is parsed. */
const TEXT = String.raw`"((?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[\da-fA-F]{4}){1,1024})"`
const NAME = String.raw`"[^"\\\x00-\x1f]+"`
const NUMBER = String.raw`(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?`
const TEXT_KEYS = ['content', 'reasoning_content', 'reasoning', 'arguments']
/** What may differ between events of one shape: it is never read, or only its last value is. */
const FREE_NAMES = ['id', 'obfuscation']
const FREE_NUMBERS = /^(created|\w*tokens|\w+_(n|ms|second))$/

/** All streams from one engine share a few patterns, and so their compiled code. */
const patterns = new LRUCache<string, RegExp>({ max: 256, memoMethod: (source) => new RegExp(source, 'y') })

/**
 * The shape of an event whose only effect was to add text, reasoning or arguments. Any event that matches is valid JSON
 * with the same structure and effect, since all of it is literal but that text and the free values above.
 */
export function shapeOf(json: string, delta: Delta): EventShape | undefined {
  const pieces = [delta.text, delta.reasoning, delta.refusal, ...delta.calls.map((call) => call.arguments)]
  const text = pieces.join('')
  const alone = pieces.filter((piece) => piece !== '').length === 1 && delta.logprobs.length === 0 && !delta.extras
  if (!alone || delta.choice.finish || json.length > MAX_EVENT_LENGTH || /[\r\n]/.test(json)) return undefined
  const place = placeOfText(JSON.parse(json), delta)
  if (!place || place[0][place[1]] !== text) return undefined

  let [key, captured] = ['', false]
  const source = json.replace(TOKEN, (token, quoted: string | undefined, colon: string | undefined) => {
    const value: string | undefined = quoted && JSON.parse(quoted)
    if (colon) key = value as string
    else if (value === text && TEXT_KEYS.includes(key)) {
      // vLLM sends reasoning under two names.
      const pattern = captured ? String.raw`"\1"` : TEXT
      captured = true
      return pattern
    } else if (value && FREE_NAMES.includes(key)) return NAME
    else if (/^\d/.test(token) && FREE_NUMBERS.test(key)) return NUMBER
    return token.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')
  })
  const setText = (chunk: JsonObject, whole: string): void => {
    const [owner, name] = placeOfText(chunk, delta) as [JsonObject, string]
    owner[name] = whole
  }
  return { pattern: patterns.memo(`data: ${source}\n\n`), setText }
}

function placeOfText({ choices }: JsonObject, { text, calls }: Delta): [owner: JsonObject, key: string] | undefined {
  const message: unknown = Array.isArray(choices) && choices.length === 1 ? choices[0]?.delta : undefined
  if (!isObject(message)) return undefined
  const fragments = Array.isArray(message.tool_calls) ? message.tool_calls : []
  if (fragments.length === 0)
    return [message, text ? 'content' : message.reasoning_content ? 'reasoning_content' : 'reasoning']
  // A fragment with an id or a name may begin another call.
  const [{ id, function: called } = {}] = fragments.filter(isObject)
  const continues = fragments.length === 1 && calls[0]?.opens === false && !id && isObject(called) && !called.name
  return continues ? [called, 'arguments'] : undefined
}

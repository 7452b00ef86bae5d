import type { CachemeterError } from '../errors.ts'
import type { JsonObject } from '../json/values.ts'
import type { Conversation } from '../prompt/conversation.ts'
import type { TokenCounts } from '../prompt/counts.ts'

// An engine's reply, free of any wire format. A plain reply is one delta a choice.

export type Finish = 'stop' | 'length' | 'tool_calls' | 'content_filter'

export interface ToolCall {
  /** Its place among its choice's calls, whatever index the engine gave. */
  readonly index: number
  id: string
  /** The name that the engine knows. */
  name: string
  arguments: string
}

/** One answer, as far as it has come. */
export interface Choice {
  readonly index: number
  reasoning: string
  text: string
  refusal: string
  readonly calls: ToolCall[]
  readonly logprobs: unknown[]
  finish: Finish | undefined
  /** The stop string that ended it, where the engine says. */
  stopSequence: string | undefined
  /** The engine's own fields that a Chat client may see. */
  extras: JsonObject | undefined
}

export interface CallDelta {
  readonly call: ToolCall
  /** Set on a call's first delta, by which time it has its id and name. */
  readonly opens: boolean
  readonly arguments: string
}

/** What one chunk adds to a choice. */
export interface Delta {
  readonly choice: Choice
  readonly reasoning: string
  readonly text: string
  readonly refusal: string
  readonly calls: readonly CallDelta[]
  readonly logprobs: readonly unknown[]
  readonly extras: JsonObject | undefined
}

export interface Reply {
  readonly choices: readonly Choice[]
  /** The engine's own top-level fields that a Chat client may see. */
  readonly extras: JsonObject | undefined
}

/** What a writer knows before the engine replies. */
export interface ReplyContext {
  readonly conversation: Conversation
  readonly id: string
  /** Epoch seconds. */
  readonly created: number
  readonly previousResponseId?: string | undefined
}

/** Writes more of the text, reasoning or arguments that a stream is in the middle of, without parsing them. */
export interface Splice {
  /** The event for the inside of a JSON string. */
  event(escaped: string): string
  /** Tells the writer what those events held, before it is asked for anything else. */
  absorb(text: string): void
}

/** Writes a reply in one endpoint's format: whole, or as the text of a stream's events. */
export interface ReplyWriter {
  /** What fills a silence. It holds an event, since a client's idle timer may not count a comment. */
  keepAlive(): string
  /** Whether the client acts on this failure only as an event, so that it cannot be an HTTP error. */
  failsInStream?(error: CachemeterError): boolean
  whole(reply: Reply, tokens: TokenCounts): string
  /** `known` holds the input counts that the receipt will have, if those are certain already. */
  start(reply: Reply, known: Partial<TokenCounts>): string
  /** Whether the client is sent any output for this delta. */
  shows(delta: Delta): boolean
  delta(delta: Delta): string
  /** For more like the delta that was just written, which held one kind of output. */
  splice(delta: Delta): Splice | undefined
  end(reply: Reply, tokens: TokenCounts): string
  /** The stream's last event, with or without a `start` before it. */
  fail(error: CachemeterError, tokens: TokenCounts | undefined): string
}

export function hasOutput({ reasoning, text, refusal, calls }: Delta): boolean {
  return reasoning !== '' || text !== '' || refusal !== '' || calls.length > 0
}

export function emptyChoice(index: number): Choice {
  return {
    index,
    reasoning: '',
    text: '',
    refusal: '',
    calls: [],
    logprobs: [],
    finish: undefined,
    stopSequence: undefined,
    extras: undefined,
  }
}

/** vLLM ends a forced call with `stop`, on which an agent would not run it. */
export function finishOf({ finish = 'stop', calls }: Choice): Finish {
  if (finish !== 'stop' && finish !== 'tool_calls') return finish
  return calls.length > 0 ? 'tool_calls' : 'stop'
}

/**
 * `text + piece`. V8 keeps a 32-byte node for each piece of a joined string, many times a token's own size, so the text
 * is copied flat, by `join`, whenever it has grown by about a sixteenth.
 */
export function grown(text: string, piece: string): string {
  const length = text.length + piece.length
  const step = Math.max(8, 27 - Math.clz32(length))
  return length >> step === text.length >> step ? text + piece : [text, piece].join('')
}

/** The value of JSON text, or undefined if it is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

export const COMMENT_PING = ': ping\n\n'

/** Joining makes each end one flat string, which V8 would otherwise walk piece by piece for every token. */
export function between(...ends: [before: string, after: string]): Splice['event'] {
  const [before, after] = ends.map((end) => [end.slice(0, 1), end.slice(1)].join('')) as [string, string]
  return (escaped) => before + escaped + after
}

import { CachemeterError } from '../../errors.ts'
import { RequestBody } from '../../json/body.ts'
import { invalid, type Path } from '../../json/path.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { forcedTool } from '../../prompt/engine-tools.ts'
import { prefillOf } from '../../prompt/messages.ts'
import { clientCallIds } from '../../protocols/call-ids.ts'
import { choicesAsked } from '../../protocols/chat/engine-fields.ts'
import {
  type CallDelta,
  type Choice,
  type Delta,
  emptyChoice,
  type Finish,
  grown,
  parseJson,
  type Reply,
} from '../../protocols/reply.ts'
import { NOTHING_REPORTED } from '../../protocols/usage/write.ts'
import { engineError, isEngineError } from './error.ts'
import { CallAssembler } from './tool-calls.ts'
import { countsOf, overlay } from './usage.ts'

// Only listed fields pass, since engines keep finding new places for their cache counts and timings.
const REPLY_EXTRAS = ['system_fingerprint', 'prompt_logprobs', 'prompt_token_ids']
const CHOICE_EXTRAS = ['stop_reason', 'matched_stop', 'token_ids', 'hidden_states']

const FINISHES = new Map<unknown, Finish>([
  ['length', 'length'],
  ['model_length', 'length'],
  ['content_filter', 'content_filter'],
])
const FAILED_FINISHES = new Set<unknown>(['abort', 'error', 'insufficient_system_resource'])
const LLAMA_BUILD = /^b\d+-/
const NONE: readonly never[] = []

/** Reads an engine's Chat Completions reply, whole or chunk by chunk, into deltas. */
export class ReplyReader implements Reply {
  /** In the order of their first chunks. */
  readonly choices: Choice[] = []
  extras: JsonObject | undefined
  counts: Readonly<ReportedCounts> = NOTHING_REPORTED
  /** Whether output has come since the engine last counted it. */
  uncounted = false
  /** Whether the latest count of the output came apart from any one choice. */
  hasTotal = false
  #hasTimings = false
  /** With several choices, the count that last came with each. */
  readonly #choiceCounts = new Map<Choice, number>()
  #latest: Choice | undefined
  readonly #byIndex = new Map<number, { choice: Choice; assembler: CallAssembler }>()

  /** How many choices were asked for. */
  readonly #expected: number
  readonly #conversation: Conversation
  /** A stream's are many times the size of its text, and are let go once they are sent. */
  readonly #keepsLogprobs: boolean
  #prefill: string
  #fresh = { text: '', chunks: 0 }

  constructor(conversation: Conversation, { keepsLogprobs = true } = {}) {
    this.#keepsLogprobs = keepsLogprobs
    this.#conversation = conversation
    this.#expected = choicesAsked(conversation)
    this.#prefill = prefillOf(conversation)
  }

  /** Reads the JSON of one chunk, or of a whole reply. It throws the engine's error if that is what it holds. */
  read(json: string): Delta[] {
    const chunk = parseJson(json)
    if (!isObject(chunk)) throw new CachemeterError('upstream_error', 'the engine sent something that is not JSON')
    if (isEngineError(chunk)) throw engineError(chunk)
    return this.#readChunk(chunk, json)
  }

  /** Reads `count` chunks that differ only in their text and usage, given as the last with the text of them all. */
  readRun(chunk: JsonObject, count: number): void {
    this.#readChunk(chunk, '')
    this.#fresh.chunks += count - 1
  }

  get hasOneChoice(): boolean {
    return this.#expected === 1
  }

  #readChunk(chunk: JsonObject, json: string): Delta[] {
    this.extras ??= pick(chunk, REPLY_EXTRAS)
    const deltas: Delta[] = []
    const choices = Array.isArray(chunk.choices) ? chunk.choices : NONE
    // llama.cpp reports on its prefill in chunks that have a choice, before the reply has begun.
    if (chunk.prompt_progress == null) {
      for (let place = 0; place < choices.length; place++) {
        if (isObject(choices[place])) deltas.push(this.#readChoice(choices[place], json, place))
      }
    }
    const counts = countsOf(chunk)
    if (counts) this.counts = overlay(this.counts, counts)
    this.#hasTimings ||= chunk.timings != null
    this.#latest = deltas[0]?.choice ?? this.#latest
    if (counts?.output) {
      this.uncounted = false
      this.hasTotal = deltas.length !== 1
      // llama.cpp's count is for the first choice of a whole reply, and in a stream for the one that came last.
      const isOwn = deltas.length > 0 || this.isLlamaCpp
      if (this.#expected > 1 && this.#latest && isOwn) this.#choiceCounts.set(this.#latest, counts.output)
    }
    return deltas
  }

  /** The output since the last call, and how many chunks it came in. */
  takeFresh(): { text: string; chunks: number } {
    const fresh = this.#fresh
    this.#fresh = { text: '', chunks: 0 }
    return fresh
  }

  get isLlamaCpp(): boolean {
    return this.#hasTimings || LLAMA_BUILD.test(textOf(this.extras?.system_fingerprint))
  }

  countOf(choice: Choice): number | undefined {
    return this.#choiceCounts.get(choice)
  }

  /** Whether each choice has its finish reason. */
  get finished(): boolean {
    return this.choices.length >= this.#expected && this.choices.every((choice) => choice.finish !== undefined)
  }

  /** Throws unless what was read is a reply. */
  checkWhole(): void {
    if (this.choices.length === 0) throw new CachemeterError('upstream_error', 'the engine sent no reply')
    for (const { assembler } of this.#byIndex.values()) assembler.checkNamed()
    this.#checkForced()
  }

  /** An engine that cannot force a tool may answer in prose, which must not pass for a success. */
  #checkForced(): void {
    const name = forcedTool(this.#conversation)
    if (name === undefined) return
    const obeys = ({ finish = 'stop', refusal, calls }: Choice): boolean =>
      finish !== 'stop' || refusal !== '' || calls.some((call) => call.name === name)
    if (this.choices.every(obeys)) return
    throw invalid(['tool_choice'], `names ${name.slice(0, 100)}, and this engine could not make the model call it`)
  }

  #readChoice(sent: JsonObject, json: string, place: number): Delta {
    if (FAILED_FINISHES.has(sent.finish_reason)) {
      throw engineError(sent.error ?? `the engine stopped early (${sent.finish_reason})`)
    }
    const index = this.#expected === 1 ? 0 : Number.isSafeInteger(sent.index) ? (sent.index as number) : place
    const { choice, assembler } = this.#choiceAt(index)
    const key = isObject(sent.delta) ? 'delta' : 'message'
    const message = isObject(sent[key]) ? sent[key] : {}
    const { content, tool_calls: fragments } = message

    const text = this.#withoutPrefill(joined(content))
    const reasoning = textOf(message.reasoning_content) || textOf(message.reasoning) || otherReasoning(message)
    const refusal = textOf(message.refusal)
    let calls: readonly CallDelta[] = NONE
    if (Array.isArray(fragments)) {
      calls = fragments.flatMap((fragment, at) => {
        if (!isObject(fragment)) return NONE
        const sentArguments = argumentsOf(fragment, json, ['choices', place, key, 'tool_calls', at])
        return assembler.add(fragment, sentArguments, key === 'message') ?? NONE
      })
    }
    const logprobs = isObject(sent.logprobs) && Array.isArray(sent.logprobs.content) ? sent.logprobs.content : NONE
    const extras = pick(sent, CHOICE_EXTRAS)

    choice.text = grown(choice.text, text)
    choice.reasoning = grown(choice.reasoning, reasoning)
    choice.refusal += refusal
    if (this.#keepsLogprobs) for (const entry of logprobs) choice.logprobs.push(entry)
    choice.extras = extras ?? choice.extras
    if (sent.finish_reason) {
      choice.finish ??= FINISHES.get(sent.finish_reason) ?? 'stop'
      choice.stopSequence ??= textOf(sent.stop_reason) || textOf(sent.matched_stop) || undefined
    }
    if (text || reasoning || refusal || calls.length > 0) {
      this.uncounted = true
      const called = calls.length > 0 ? calls.map((call) => call.arguments).join('') : ''
      this.#fresh.text = grown(this.#fresh.text, reasoning + text + refusal + called)
      this.#fresh.chunks++
    }
    return { choice, reasoning, text, refusal, calls, logprobs, extras }
  }

  /** llama.cpp opens its reply with the prefill, which a Messages client has already. */
  #withoutPrefill(text: string): string {
    const prefill = this.#prefill
    if (prefill === '' || text === '') return text
    this.#prefill = ''
    const repeats = this.isLlamaCpp && text.startsWith(prefill)
    return repeats ? text.slice(prefill.length) : text
  }

  #choiceAt(index: number): { choice: Choice; assembler: CallAssembler } {
    let entry = this.#byIndex.get(index)
    if (!entry) {
      const choice = emptyChoice(index)
      entry = { choice, assembler: new CallAssembler(choice.calls, clientCallIds(this.#conversation)) }
      this.#byIndex.set(index, entry)
      this.choices.push(choice)
    }
    return entry
  }
}

function textOf(value: unknown): string {
  return typeof value === 'string' ? value : ''
}

function joined(blocks: unknown): string {
  if (!Array.isArray(blocks)) return textOf(blocks)
  return blocks.map((block) => (isObject(block) ? textOf(block.text) || textOf(block.summary) : '')).join('')
}

/** Routers give reasoning as `reasoning_details`, and Mistral as blocks of the content. */
function otherReasoning({ reasoning_details: details, content }: JsonObject): string {
  if (details) return joined(details)
  return Array.isArray(content) ? content.map((block) => joined(block?.thinking)).join('') : ''
}

/** Some builds send the arguments as an object. Its text is read again, since parsing may have rounded a number. */
function argumentsOf({ function: called }: JsonObject, json: string, path: Path): string {
  const sent = isObject(called) ? called.arguments : undefined
  if (sent == null || typeof sent === 'string') return sent ?? ''
  try {
    return RequestBody.from(json).json(sent, [...path, 'function', 'arguments'])
  } catch (cause) {
    throw new CachemeterError('upstream_error', 'the engine sent tool arguments past the limits', { cause })
  }
}

function pick(owner: JsonObject, keys: readonly string[]): JsonObject | undefined {
  let picked: JsonObject | undefined
  for (const key of keys) {
    if (owner[key] == null) continue
    picked ??= {}
    picked[key] = owner[key]
  }
  return picked
}

import type { CachemeterError } from '../../errors.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { ToolPart } from '../../prompt/conversation.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import { extend } from '../../prompt/extend.ts'
import { CustomInput, toolFinder } from '../custom-input.ts'
import { errorJson } from '../errors.ts'
import {
  between,
  type CallDelta,
  type Choice,
  COMMENT_PING,
  type Delta,
  finishOf,
  hasOutput,
  type Reply,
  type ReplyContext,
  type ReplyWriter,
  type Splice,
  type ToolCall,
} from '../reply.ts'
import { hidesReasoning, usesFunctions } from './engine-fields.ts'
import { chatUsage } from './usage.ts'

/** Writes Chat Completions. Finish reasons wait for `end`, so that no client sees a success before it is billed. */
export class ChatWriter implements ReplyWriter {
  readonly #context: ReplyContext
  readonly #findTool: (name: string) => ToolPart | undefined
  readonly #askedForUsage: boolean
  readonly #legacy: boolean
  readonly #hidesReasoning: boolean
  readonly #begun = new Set<Choice>()
  readonly #inputs = new Map<ToolCall, CustomInput>()
  /** What every chunk opens with, and what only the next one adds. */
  #head = ''
  #once = ''

  constructor(context: ReplyContext) {
    const options = context.conversation.body.value.stream_options
    this.#context = context
    this.#findTool = toolFinder(context.conversation)
    this.#askedForUsage = isObject(options) && options.include_usage === true
    this.#legacy = usesFunctions(context.conversation)
    this.#hidesReasoning = hidesReasoning(context.conversation)
  }

  whole({ choices, extras }: Reply, tokens: TokenCounts): string {
    const written = choices
      .toSorted((one, other) => one.index - other.index)
      .map((choice) => ({
        index: choice.index,
        message: this.#message(choice),
        logprobs: logprobsOf(choice),
        finish_reason: this.#finish(choice),
        ...choice.extras,
      }))
    return JSON.stringify(
      Object.assign(this.#envelope('chat.completion'), { choices: written, usage: chatUsage(tokens) }, extras),
    )
  }

  start({ extras }: Reply): string {
    const { system_fingerprint, ...once } = extras ?? {}
    this.#head = `data: ${JSON.stringify(extend(this.#envelope('chat.completion.chunk'), { system_fingerprint })).slice(0, -1)}`
    if (Object.keys(once).length > 0) this.#once = `,${JSON.stringify(once).slice(1, -1)}`
    return ''
  }

  keepAlive(): string {
    if (this.#head === '') this.start({ choices: [], extras: undefined })
    return COMMENT_PING + this.#chunk([{ index: 0, delta: {}, logprobs: null, finish_reason: null }])
  }

  shows(delta: Delta): boolean {
    return hasOutput(this.#hidesReasoning ? { ...delta, reasoning: '' } : delta)
  }

  delta(delta: Delta): string {
    const { choice, text, refusal, calls, extras } = delta
    const reasoning = this.#hidesReasoning ? '' : delta.reasoning
    const opening = this.#begun.has(choice) ? '' : this.#begin(choice)
    if (!reasoning && !text && !refusal && calls.length + delta.logprobs.length === 0 && !extras) return opening
    const written: JsonObject = text ? { content: text } : {}
    if (reasoning) written.reasoning_content = written.reasoning = reasoning
    if (refusal) written.refusal = refusal
    if (this.#legacy) written.function_call = legacyFragment(calls)
    else if (calls.length > 0) written.tool_calls = calls.map((call) => this.#fragment(call))
    const logprobs = logprobsOf(delta)
    return opening + this.#chunk([{ index: choice.index, delta: written, logprobs, finish_reason: null, ...extras }])
  }

  splice({ choice, text, reasoning, calls: [fragment] }: Delta): Splice | undefined {
    const hidden = reasoning !== '' && this.#hidesReasoning
    if (hidden || (fragment && (this.#legacy || this.#inputs.has(fragment.call)))) return undefined
    const before = `${this.#head},"choices":[{"index":${choice.index},"delta":{`
    const after = `},"logprobs":null,"finish_reason":null}]${this.#askedForUsage ? ',"usage":null' : ''}}\n\n`
    const absorb = (): void => {}
    if (text) return { event: between(`${before}"content":"`, `"${after}`), absorb }
    if (!fragment)
      return { event: (json) => `${before}"reasoning":"${json}","reasoning_content":"${json}"${after}`, absorb }
    const opening = `"tool_calls":[{"index":${fragment.call.index},"function":{"arguments":"`
    return { event: between(before + opening, `"}}]${after}`), absorb }
  }

  end({ choices }: Reply, tokens: TokenCounts): string {
    const usage = chatUsage(tokens)
    let events = ''
    for (const choice of choices) {
      const { index } = choice
      if (!this.#begun.has(choice)) events += this.#begin(choice)
      const rest = choice.calls.map((call) => this.#lastFragment(call)).filter(isObject)
      if (rest.length > 0) {
        const delta = this.#legacy ? { function_call: rest[0]?.function } : { tool_calls: rest }
        events += this.#chunk([{ index, delta, logprobs: null, finish_reason: null }])
      }
      // A client that did not ask for usage may read `choices[0]` of every chunk.
      const carried = !this.#askedForUsage && choice === choices.at(-1) ? usage : undefined
      events += this.#chunk([{ index, delta: {}, logprobs: null, finish_reason: this.#finish(choice) }], carried)
    }
    return `${events}${this.#askedForUsage ? this.#chunk([], usage) : ''}data: [DONE]\n\n`
  }

  fail(error: CachemeterError): string {
    return `data: ${errorJson('chat', error)}\n\n`
  }

  /** The role has a chunk of its own: the official SDK counts the log probabilities of a first chunk twice. */
  #begin(choice: Choice): string {
    this.#begun.add(choice)
    const delta = { role: 'assistant', content: '' }
    return this.#chunk([{ index: choice.index, delta, logprobs: null, finish_reason: null }])
  }

  #envelope(object: string): JsonObject {
    const { id, created, conversation } = this.#context
    return { id: `chatcmpl-${id}`, object, created, model: conversation.model }
  }

  #chunk(choices: object[], usage?: object): string {
    const tail = usage ? `,"usage":${JSON.stringify(usage)}` : this.#askedForUsage ? ',"usage":null' : ''
    const chunk = `${this.#head}${this.#once},"choices":${JSON.stringify(choices)}${tail}}\n\n`
    this.#once = ''
    return chunk
  }

  #finish(choice: Choice): string {
    const finish = finishOf(choice)
    return finish === 'tool_calls' && this.#legacy ? 'function_call' : finish
  }

  #message({ text, reasoning, refusal, calls }: Choice): JsonObject {
    const content = text || (calls.length > 0 || refusal ? null : '')
    const message: JsonObject = { role: 'assistant', content, refusal: refusal || null, annotations: [] }
    if (reasoning && !this.#hidesReasoning) message.reasoning_content = message.reasoning = reasoning
    if (calls.length === 0) return message
    const written = calls.map(({ id, name, arguments: sent }) =>
      this.#findTool(name)?.custom
        ? { id, type: 'custom', custom: { name, input: CustomInput.of(sent) } }
        : { id, type: 'function', function: { name, arguments: sent || '{}' } },
    )
    if (this.#legacy) message.function_call = written[0]?.function
    else message.tool_calls = written
    return message
  }

  #fragment({ call, opens, arguments: sent }: CallDelta): JsonObject {
    const { index, id, name } = call
    if (opens && this.#findTool(name)?.custom) this.#inputs.set(call, new CustomInput())
    const input = this.#inputs.get(call)?.push(sent)
    if (input !== undefined)
      return opens ? { index, id, type: 'custom', custom: { name, input } } : { index, custom: { input } }
    return opens
      ? { index, id, type: 'function', function: { name, arguments: sent } }
      : { index, function: { arguments: sent } }
  }

  /** What a call still lacks at the end: held-back text, or `{}` for no arguments, which clients can parse. */
  #lastFragment(call: ToolCall): JsonObject | undefined {
    const { index } = call
    if (this.#legacy && index > 0) return undefined
    const input = this.#inputs.get(call)?.end()
    if (input !== undefined) return input ? { index, custom: { input } } : undefined
    return call.arguments ? undefined : { index, function: { arguments: '{}' } }
  }
}

function logprobsOf({ logprobs }: Choice | Delta): object | null {
  return logprobs.length > 0 ? { content: logprobs, refusal: null } : null
}

/** The older form has room for the first call only. */
function legacyFragment(calls: readonly CallDelta[]): object | undefined {
  const first = calls.filter(({ call }) => call.index === 0)
  if (!first[0]) return undefined
  return {
    name: first[0].opens ? first[0].call.name : undefined,
    arguments: first.map((delta) => delta.arguments).join(''),
  }
}

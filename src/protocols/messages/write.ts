import type { CachemeterError } from '../../errors.ts'
import { isObject } from '../../json/values.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import { type Block, BlockSequence, type BlockWriter, blocksOf } from '../blocks.ts'
import { errorJson } from '../errors.ts'
import {
  between,
  type Choice,
  type Delta,
  type Finish,
  finishOf,
  hasOutput,
  parseJson,
  type Reply,
  type ReplyContext,
  type ReplyWriter,
  type Splice,
} from '../reply.ts'
import { messagesUsage } from './usage.ts'

const STOP_REASONS: Record<Finish, string> = {
  stop: 'end_turn',
  length: 'max_tokens',
  tool_calls: 'tool_use',
  content_filter: 'refusal',
}

/** Clients drop a thinking block that has no signature, and the next turn would then miss the cache. */
const SIGNATURE = 'unsigned'
const NO_COUNTS: TokenCounts = { input: 0, cacheRead: 0, cacheWrite: 0, cacheWriteByTtl: {}, output: 0, reasoning: 0 }

const event = (type: string, members: string): string => `event: ${type}\ndata: {"type":"${type}"${members}}\n\n`
const blockDelta = (index: number, type: string, key: string, text: string): string =>
  event('content_block_delta', `,"index":${index},"delta":{"type":"${type}","${key}":${JSON.stringify(text)}}`)

/** Writes Messages. */
export class MessagesWriter implements ReplyWriter, BlockWriter {
  readonly #context: ReplyContext
  readonly #blocks = new BlockSequence(this)
  /** How the open call's arguments go: as they come once they open an object, else mended at their end. */
  #input: 'unknown' | 'passing' | 'held' = 'unknown'

  constructor(context: ReplyContext) {
    this.#context = context
  }

  whole({ choices }: Reply, tokens: TokenCounts): string {
    const choice = choices[0] as Choice
    const content = blocksOf(choice).map((block) => blockJson(block, block.call ? inputJson(block.text) : block.text))
    return this.#message(content.join(','), this.#stop(choice), messagesUsage(tokens))
  }

  /**
   * Clients merge this usage with the last in different ways: some ignore a later zero, some keep the larger count, and
   * the official SDK never updates `cache_creation`. So a count that is not yet certain is 0 here, and that split null.
   */
  start(_reply: Reply, known: Partial<TokenCounts>): string {
    const usage = messagesUsage({ ...NO_COUNTS, ...known })
    const certain = known.cacheWriteByTtl ? usage : { ...usage, cache_creation: null }
    const stop = '"stop_reason":null,"stop_sequence":null,"stop_details":null'
    return event('message_start', `,"message":${this.#message('', stop, certain)}`)
  }

  keepAlive(): string {
    return event('ping', '')
  }

  shows(delta: Delta): boolean {
    return hasOutput(delta)
  }

  delta(delta: Delta): string {
    return this.#blocks.push(delta)
  }

  splice(delta: Delta): Splice | undefined {
    return this.#blocks.splice(delta)
  }

  end({ choices }: Reply, tokens: TokenCounts): string {
    const delta = `{${this.#stop(choices[0] as Choice)},"container":null}`
    const last = event('message_delta', `,"delta":${delta},"usage":${JSON.stringify(messagesUsage(tokens))}`)
    return this.#blocks.end() + last + event('message_stop', '')
  }

  fail(error: CachemeterError): string {
    return `event: error\ndata: ${errorJson('messages', error)}\n\n`
  }

  open(block: Block, index: number): string {
    this.#input = 'unknown'
    return event(
      'content_block_start',
      `,"index":${index},"content_block":${blockJson(block, block.call ? '{}' : '', '')}`,
    )
  }

  append(block: Block, index: number, text: string): string {
    if (block.kind === 'reasoning') return blockDelta(index, 'thinking_delta', 'thinking', text)
    if (block.kind !== 'call') return blockDelta(index, 'text_delta', 'text', text)
    if (this.#input === 'unknown' && text.trim() !== '') this.#input = text.trimStart()[0] === '{' ? 'passing' : 'held'
    return this.#input === 'passing' ? blockDelta(index, 'input_json_delta', 'partial_json', text) : ''
  }

  appendEscaped(block: Block, index: number): Splice['event'] | undefined {
    if (block.call && this.#input !== 'passing') return undefined
    return between(...(this.append(block, index, '\0').split('\\u0000') as [string, string]))
  }

  close(block: Block, index: number): string {
    const stop = event('content_block_stop', `,"index":${index}`)
    if (block.kind === 'reasoning') return blockDelta(index, 'signature_delta', 'signature', SIGNATURE) + stop
    if (block.kind !== 'call' || this.#input === 'passing') return stop
    return blockDelta(index, 'input_json_delta', 'partial_json', inputJson(block.text)) + stop
  }

  #message(content: string, stop: string, usage: object): string {
    const { id, conversation } = this.#context
    const head = `"id":${JSON.stringify(`msg_${id}`)},"type":"message","role":"assistant","model":${JSON.stringify(conversation.model)}`
    return `{${head},"content":[${content}],${stop},"container":null,"diagnostics":null,"usage":${JSON.stringify(usage)}}`
  }

  #stop(choice: Choice): string {
    const finish = finishOf(choice)
    const asked = this.#context.conversation.body.value.stop_sequences
    const sequence = finish === 'stop' && Array.isArray(asked) && asked.includes(choice.stopSequence)
    const reason = sequence ? 'stop_sequence' : finish === 'stop' && choice.refusal ? 'refusal' : STOP_REASONS[finish]
    return `"stop_reason":"${reason}","stop_sequence":${sequence ? JSON.stringify(choice.stopSequence) : null},"stop_details":null`
  }
}

/** `content` is the block's text, or the JSON of a call's input. */
function blockJson({ kind, call }: Block, content: string, signature: string = SIGNATURE): string {
  if (call) {
    const named = `"id":${JSON.stringify(call.id)},"name":${JSON.stringify(call.name)}`
    return `{"type":"tool_use",${named},"input":${content},"caller":{"type":"direct"}}`
  }
  if (kind === 'reasoning')
    return `{"type":"thinking","thinking":${JSON.stringify(content)},"signature":"${signature}"}`
  // Anthropic's schema requires `citations`, and the AI SDK refuses null for it.
  return `{"type":"text","text":${JSON.stringify(content)},"citations":[]}`
}

/** A call's input must be an object. The engine's own text is kept where it is one, and with it every digit. */
function inputJson(sent: string): string {
  const value = parseJson(sent)
  if (isObject(value)) return sent
  return value === null || sent.trim() === '' ? '{}' : JSON.stringify({ INVALID_JSON: sent })
}

import type { CachemeterError } from '../../errors.ts'
import type { JsonObject } from '../../json/values.ts'
import type { ToolPart } from '../../prompt/conversation.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import { type Block, BlockSequence, type BlockWriter, blocksOf } from '../blocks.ts'
import { CustomInput, toolFinder } from '../custom-input.ts'
import { CONTEXT_OVERFLOW, wireCodeOf } from '../errors.ts'
import {
  between,
  type Choice,
  COMMENT_PING,
  type Delta,
  hasOutput,
  type Reply,
  type ReplyContext,
  type ReplyWriter,
  type Splice,
} from '../reply.ts'
import { compactionItem, isCompacting } from './compaction.ts'
import {
  contentPart,
  echoOf,
  ID_PREFIXES,
  type Item,
  type ItemKind,
  incompleteDetails,
  itemKind,
  type OutputItem,
  outputItem,
  type ResponseObject,
} from './response.ts'
import { responsesUsage } from './usage.ts'

/** The closing events repeat a text's log probabilities only up to this much JSON. Its deltas have them all. */
const MAX_REPEATED_LOGPROBS = 1024 * 1024
const CONTENT = { part: 'content_part', place: ',"content_index":0' }
/** For each kind of item: the name of its events, the key of its whole text, and the part that holds that text. */
const EVENTS: Record<ItemKind, { name: string; key: string; part?: string; place: string }> = {
  text: { name: 'output_text', key: 'text', ...CONTENT },
  refusal: { name: 'refusal', key: 'refusal', ...CONTENT },
  reasoning: { name: 'reasoning_text', key: 'text', ...CONTENT },
  summary: { name: 'reasoning_summary_text', key: 'text', part: 'reasoning_summary_part', place: ',"summary_index":0' },
  function: { name: 'function_call_arguments', key: 'arguments', place: '' },
  custom: { name: 'custom_tool_call_input', key: 'input', place: '' },
  // Its arguments become members of the item, so it is sent only once they are whole.
  builtin: { name: '', key: '', place: '' },
}

const eventOpening = (name: string): string =>
  `event: response.${name}\ndata: {"type":"response.${name}","sequence_number":`

/** The item being streamed. `place` is the members that say, in each of its events, where it is. */
type OpenItem = Item & { readonly place: string; readonly input: CustomInput | undefined }

/** Writes Responses. */
export class ResponsesWriter implements ReplyWriter, BlockWriter {
  /** The finished Response object, once `whole` or `end` has written it. */
  response: ResponseObject | undefined
  readonly #context: ReplyContext
  readonly #findTool: (name: string) => ToolPart | undefined
  /** Whether the reply is a summary, of which the client gets only the sealed item. */
  readonly #compacts: boolean
  readonly #blocks = new BlockSequence(this)
  readonly #output: OutputItem[] = []
  #open: OpenItem | undefined
  #logprobs: readonly unknown[] = []
  #logprobsLength = 0
  #itemStatus = 'completed'
  #sequence = 0
  /** Instructions and tools can be long, and a stream repeats them three times. */
  #echoJson: string | undefined

  constructor(context: ReplyContext) {
    this.#context = context
    this.#compacts = isCompacting(context.conversation)
    this.#findTool = toolFinder(context.conversation)
  }

  whole({ choices }: Reply, tokens: TokenCounts): string {
    const choice = choices[0] as Choice
    if (this.#compacts) return this.#compacted(choice, tokens)
    const blocks = blocksOf(choice)
    for (const [index, block] of blocks.entries()) {
      const item = this.#item(block, index, choice.logprobs)
      const status = index === blocks.length - 1 && incompleteDetails(choice) ? 'incomplete' : 'completed'
      const text = item.kind === 'custom' ? CustomInput.of(block.text) : block.text || '{}'
      this.#output.push(outputItem(item, status, text))
    }
    return this.#finished(choice, tokens)
  }

  /** Nothing the second time, since a ping may have come before the engine's first chunk. */
  start(): string {
    if (this.#sequence > 0) return ''
    const members = `,"response":${this.#json(this.#state('in_progress'))}`
    return this.#event('created', members) + this.#event('in_progress', members)
  }

  /** The official SDK takes no event before `response.created`. */
  keepAlive(): string {
    const opening = this.start()
    return `${COMMENT_PING}${opening}event: keepalive\ndata: {"type":"keepalive","sequence_number":${this.#sequence++}}\n\n`
  }

  /** Codex, which alone sends `client_metadata`, compacts on `response.failed` and not on a 400. */
  failsInStream(error: CachemeterError): boolean {
    return wireCodeOf(error) === CONTEXT_OVERFLOW && this.#context.conversation.body.value.client_metadata != null
  }

  shows(delta: Delta): boolean {
    return !this.#compacts && hasOutput(delta)
  }

  delta(delta: Delta): string {
    this.#logprobs = delta.logprobs
    return this.#compacts ? '' : this.#blocks.push(delta)
  }

  splice(delta: Delta): Splice | undefined {
    return this.#compacts ? undefined : this.#blocks.splice(delta)
  }

  end({ choices }: Reply, tokens: TokenCounts): string {
    const choice = choices[0] as Choice
    if (this.#compacts) {
      const response = this.#compacted(choice, tokens)
      const events = this.#wholeItem(0, this.#output[0] as OutputItem)
      return events + this.#event('completed', `,"response":${response}`)
    }
    this.#logprobs = []
    if (incompleteDetails(choice)) this.#itemStatus = 'incomplete'
    return this.#blocks.end() + this.#event(this.#itemStatus, `,"response":${this.#finished(choice, tokens)}`)
  }

  fail(failure: CachemeterError, tokens: TokenCounts | undefined): string {
    const opening = this.start()
    const open = this.#open
    if (open) this.#output.push(outputItem(open, 'incomplete', open.input?.text ?? open.block.text))
    const code = wireCodeOf(failure) ?? (failure.status < 500 ? 'invalid_prompt' : 'server_error')
    const state = { ...this.#state('failed', tokens), error: { code, message: failure.message } }
    return opening + this.#event('failed', `,"response":${this.#json(state)}`)
  }

  open(block: Block, index: number): string {
    const item = this.#item(block, index, [])
    const { part, place: within } = EVENTS[item.kind]
    const place = `,"item_id":${JSON.stringify(item.id)},"output_index":${index}${within}`
    this.#open = { ...item, place, input: item.kind === 'custom' ? new CustomInput() : undefined }
    if (item.kind === 'builtin') return ''
    const added = this.#itemEvent('added', index, outputItem(item, 'in_progress'))
    return part
      ? added + this.#event(`${part}.added`, `${place},"part":${JSON.stringify(contentPart(item, ''))}`)
      : added
  }

  append(_block: Block, _index: number, text: string): string {
    const item = this.#open as OpenItem
    return this.#textDelta(item, item.input ? item.input.push(text) : text)
  }

  appendEscaped(): Splice['event'] | undefined {
    const { kind, place, input } = this.#open as OpenItem
    if (input || kind === 'builtin') return undefined
    const numbered = between(eventOpening(`${EVENTS[kind].name}.delta`), `${place},"delta":"`)
    const after = kind === 'text' ? '","logprobs":[]}\n\n' : '"}\n\n'
    return (escaped) => numbered(String(this.#sequence++)) + escaped + after
  }

  close(block: Block, index: number): string {
    const item = this.#open as OpenItem
    const { kind, place, input } = item
    if (kind === 'builtin') {
      const call = outputItem(item, this.#itemStatus, block.text)
      this.#output.push(call)
      this.#open = undefined
      return this.#wholeItem(index, call)
    }
    const { name, key, part } = EVENTS[kind]
    let events = this.#textDelta(item, input ? input.end() : block.text ? '' : '{}')
    const text = input ? input.text : block.text || '{}'
    const done = outputItem(item, this.#itemStatus, text)
    const more =
      kind === 'text'
        ? `,"logprobs":${JSON.stringify(item.logprobs)}`
        : kind === 'function'
          ? `,"name":${JSON.stringify(done.name)}`
          : ''
    events += this.#event(`${name}.done`, `${place},"${key}":${JSON.stringify(text)}${more}`)
    if (part) events += this.#event(`${part}.done`, `${place},"part":${JSON.stringify(contentPart(item, text))}`)
    this.#output.push(done)
    this.#open = undefined
    return events + this.#itemEvent('done', index, done)
  }

  #item(block: Block, index: number, logprobs: unknown[]): Item {
    const tool = block.call && this.#findTool(block.call.name)
    const kind = itemKind(block, tool, this.#context)
    return { kind, id: `${ID_PREFIXES[kind]}_${this.#context.id}_${index}`, block, tool, logprobs }
  }

  #textDelta({ kind, place, logprobs }: OpenItem, text: string): string {
    if (text === '' || kind === 'builtin') return ''
    let members = `${place},"delta":${JSON.stringify(text)}`
    if (kind === 'text') {
      const json = JSON.stringify(this.#logprobs)
      if (this.#logprobs.length > 0) this.#logprobsLength += json.length
      if (this.#logprobsLength > MAX_REPEATED_LOGPROBS) logprobs.length = 0
      else for (const entry of this.#logprobs) logprobs.push(entry)
      members += `,"logprobs":${json}`
    }
    return this.#event(`${EVENTS[kind].name}.delta`, members)
  }

  /** A summary that ran out of tokens is still one. */
  #compacted(choice: Choice, tokens: TokenCounts): string {
    this.#output.push(compactionItem(choice, this.#context.id, this.#context.conversation))
    return this.#finished({ ...choice, finish: 'stop' }, tokens)
  }

  #wholeItem(index: number, item: OutputItem): string {
    const announced = item.status ? { ...item, status: 'in_progress' } : item
    return this.#itemEvent('added', index, announced) + this.#itemEvent('done', index, item)
  }

  #itemEvent(step: 'added' | 'done', index: number, item: OutputItem): string {
    return this.#event(`output_item.${step}`, `,"output_index":${index},"item":${JSON.stringify(item)}`)
  }

  #event(name: string, members: string): string {
    return `${eventOpening(name)}${this.#sequence++}${members}}\n\n`
  }

  #state(status: string, tokens?: TokenCounts): JsonObject & Pick<ResponseObject, 'id' | 'status' | 'output'> {
    return {
      id: `resp_${this.#context.id}`,
      object: 'response',
      created_at: this.#context.created,
      completed_at: status === 'completed' ? Math.floor(Date.now() / 1000) : null,
      status,
      error: null,
      incomplete_details: null,
      output: this.#output,
      usage: tokens ? responsesUsage(tokens) : null,
    }
  }

  #finished(choice: Choice, tokens: TokenCounts): string {
    const details = incompleteDetails(choice)
    const state = this.#state(details ? 'incomplete' : 'completed', tokens)
    state.incomplete_details = details
    this.response = Object.assign(echoOf(this.#context), state)
    return this.#json(state)
  }

  #json(state: JsonObject): string {
    this.#echoJson ??= JSON.stringify(echoOf(this.#context)).slice(1)
    return `${JSON.stringify(state).slice(0, -1)},${this.#echoJson}`
  }
}

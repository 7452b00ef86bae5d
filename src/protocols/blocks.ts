import { CachemeterError } from '../errors.ts'
import { type Choice, type Delta, grown, parseJson, type Splice, type ToolCall } from './reply.ts'

export type Block =
  | { readonly kind: 'reasoning' | 'text' | 'refusal'; readonly call?: undefined; text: string }
  | { readonly kind: 'call'; readonly call: ToolCall; text: string }

/** Each method returns the events to send. `index` is the block's place in the reply. */
export interface BlockWriter {
  open(block: Block, index: number): string
  append(block: Block, index: number, text: string): string
  /** Makes the events that `append` would, from text that is still escaped. */
  appendEscaped(block: Block, index: number): Splice['event'] | undefined
  close(block: Block, index: number): string
}

/** A finished choice as blocks. */
export function blocksOf(choice: Choice): Block[] {
  const blocks: Block[] = []
  for (const kind of ['reasoning', 'text', 'refusal'] as const) {
    if (choice[kind] !== '') blocks.push({ kind, text: choice[kind] })
  }
  for (const call of choice.calls) blocks.push({ kind: 'call', call, text: call.arguments })
  return blocks
}

/**
 * Turns deltas into blocks that follow one another, as Responses and Messages need. Chat lets calls interleave, so
 * whatever arrives while a call's arguments are unfinished waits for the end of the reply.
 */
export class BlockSequence {
  readonly #writer: BlockWriter
  readonly #waiting: Block[] = []
  readonly #byCall = new Map<ToolCall, Block>()
  readonly #closed = new Set<Block>()
  #open: Block | undefined
  #index = -1

  constructor(writer: BlockWriter) {
    this.#writer = writer
  }

  push({ reasoning, text, refusal, calls }: Delta): string {
    let events = this.#text('reasoning', reasoning) + this.#text('text', text) + this.#text('refusal', refusal)
    for (const { call, opens, arguments: fragment } of calls) {
      if (opens) {
        const block: Block = { kind: 'call', call, text: '' }
        this.#byCall.set(call, block)
        events += this.#begin(block)
      }
      events += this.#append(this.#byCall.get(call) as Block, fragment)
    }
    return events
  }

  /** For more like the delta that was just pushed, if that went straight to the open block. */
  splice({ calls: [fragment] }: Delta): Splice | undefined {
    const block = this.#open
    if (!block || this.#waiting.length > 0 || block.call !== fragment?.call) return undefined
    const event = this.#writer.appendEscaped(block, this.#index)
    const absorb = (text: string): void => {
      block.text = grown(block.text, text)
    }
    return event && { event, absorb }
  }

  /** Writes what had to wait, and closes the last block. */
  end(): string {
    let events = ''
    for (const block of this.#waiting.splice(0)) {
      events += this.#replaceOpen(block)
      if (block.text !== '') events += this.#writer.append(block, this.#index, block.text)
    }
    return events + this.#close()
  }

  #text(kind: 'reasoning' | 'text' | 'refusal', text: string): string {
    if (text === '') return ''
    const last = this.#waiting.at(-1) ?? this.#open
    if (last?.kind === kind) return this.#append(last, text)
    const block: Block = { kind, text: '' }
    return this.#begin(block) + this.#append(block, text)
  }

  #begin(block: Block): string {
    const waits = this.#waiting.length > 0 || (this.#open?.kind === 'call' && parseJson(this.#open.text) === undefined)
    if (!waits) return this.#replaceOpen(block)
    this.#waiting.push(block)
    return ''
  }

  #append(block: Block, text: string): string {
    if (text === '') return ''
    if (block !== this.#open && this.#closed.has(block)) {
      if (text.trim() === '') return ''
      throw new CachemeterError('upstream_error', 'the engine added to the arguments of a finished tool call')
    }
    block.text = grown(block.text, text)
    return block === this.#open ? this.#writer.append(block, this.#index, text) : ''
  }

  #replaceOpen(block: Block): string {
    const closing = this.#close()
    this.#open = block
    return closing + this.#writer.open(block, ++this.#index)
  }

  #close(): string {
    const block = this.#open
    if (!block) return ''
    this.#open = undefined
    if (block.kind === 'call') this.#closed.add(block)
    return this.#writer.close(block, this.#index)
  }
}

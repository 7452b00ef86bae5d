import type { CallStatus, Receipt } from '../billing/receipt.ts'
import type { TokenCounts } from '../prompt/counts.ts'
import { isWarmUp } from '../protocols/engine-fields.ts'
import type { Choice } from '../protocols/reply.ts'
import type { ReplyReader } from '../upstream/reply/reader.ts'
import type { ForwardedCall } from './metered.ts'

interface Output {
  readonly output: number
  readonly reasoning: number | null
  readonly estimated: boolean
}

const NO_OUTPUT: Output = { output: 0, reasoning: 0, estimated: false }
/** A count below this share of our own cannot be for all the choices, whatever the tokenizer. */
const MIN_SHARE_OF_OWN = 0.6
/** Chunks that we count as more than this each hold several of the engine's tokens.  */
const MAX_OWN_TOKENS_A_TOKEN = 4

/** Bills what was served: by the engine's own counts where it gave them, and else by the model's tokenizer. */
export async function settleReply(call: ForwardedCall, reader: ReplyReader, status: CallStatus): Promise<Receipt> {
  if (call.settled) return call.settle()
  const { counts } = reader
  const whole = counts.output !== null && !reader.uncounted && reader.choices.length === 1
  const { output, reasoning, estimated } = isWarmUp(call.context.conversation)
    ? NO_OUTPUT
    : whole
      ? { output: counts.output, reasoning: counts.reasoning, estimated: false }
      : await countOutput(call, reader)
  // Some engines give their cache count only with their last usage.
  const cacheRead = reader.finished || counts.cacheRead !== null ? call.finalCacheRead(counts) : null
  return call.settleWith({ ...counts, cacheRead, output, reasoning }, estimated, status)
}

/** The input counts that are certain when the reply begins. Only Messages shows any that early. */
export async function knownCounts(call: ForwardedCall, { counts }: ReplyReader): Promise<Partial<TokenCounts>> {
  const { conversation, model, cacheKeys } = call.context
  if (conversation.endpoint !== 'messages') return {}
  const predicted = counts.input === null ? undefined : await call.predictUsage(counts.input)
  const mayWrite =
    model.policy.stores === 'markers' && (cacheKeys.markers.length > 0 || model.cachedFrom === 'upstream')
  return predicted ?? (mayWrite ? {} : { cacheWriteByTtl: {} })
}

/** Makes an open stream's provisional receipts. Without the engine's count it tokenizes only new text, and errs low. */
export class RunningCount {
  readonly #call: ForwardedCall
  readonly #reply: { readonly reader: ReplyReader }
  #output = 0

  constructor(call: ForwardedCall, reply: { readonly reader: ReplyReader }) {
    this.#call = call
    this.#reply = reply
  }

  receipt(output: number): Promise<Receipt> {
    return this.#call.provisionalWith({ ...this.#reply.reader.counts, output })
  }

  async receiptIfChanged(): Promise<Receipt | undefined> {
    const { tokenizer } = this.#call.context.model
    const { text, chunks } = this.#reply.reader.takeFresh()
    if (chunks === 0) return undefined
    const { counts, uncounted, choices } = this.#reply.reader
    if (counts.output !== null && !uncounted && choices.length === 1) this.#output = counts.output
    else {
      // A chunk is usually one token, whatever a borrowed tokenizer makes of its text.
      const own = (await tokenizer.encode(text)).length
      const byChunk = tokenizer.embedded && own <= MAX_OWN_TOKENS_A_TOKEN * chunks
      this.#output += byChunk ? Math.min(own, chunks) : own
    }
    return this.receipt(this.#output)
  }
}

async function countOutput(call: ForwardedCall, reader: ReplyReader): Promise<Output> {
  const { tokenizer, engine } = call.context.model
  const count = async (text: string): Promise<number> => (text === '' ? 0 : (await tokenizer.encode(text)).length)
  const { choices, counts } = reader
  const own = new Map<Choice, number>()
  let reasoning = 0
  for (const choice of choices) {
    const thought = await count(choice.reasoning)
    const calls = choice.calls.map((called) => called.name + called.arguments).join('')
    own.set(choice, thought + (await count(choice.text + choice.refusal + calls)))
    reasoning += thought
  }
  const sum = (of: (choice: Choice) => number): number => choices.reduce((total, choice) => total + of(choice), 0)
  const ownSum = sum((choice) => own.get(choice) as number)
  const estimate = (output: number): Output => ({
    output,
    reasoning: Math.max(counts.reasoning ?? 0, reasoning),
    estimated: true,
  })
  if (choices.length <= 1 || counts.output === null) return estimate(Math.max(counts.output ?? 0, ownSum))

  // llama.cpp counts one choice where the others count them all.
  const countsOne = reader.isLlamaCpp || engine.kind === 'llama.cpp' || counts.output < MIN_SHARE_OF_OWN * ownSum
  const running = choices.every((choice) => reader.countOf(choice) !== undefined)
  if (!countsOne && (reader.hasTotal || !running)) {
    if (!reader.uncounted) return { output: counts.output, reasoning: counts.reasoning, estimated: false }
    return estimate(Math.max(counts.output, ownSum))
  }
  // Choices that ran out of tokens all had as many.
  const cut = choices.find((choice) => choice.finish === 'length' && reader.countOf(choice) !== undefined)
  const counted = (choice: Choice): number | undefined =>
    reader.countOf(choice) ?? (cut && choice.finish === 'length' ? reader.countOf(cut) : undefined)
  const output = sum((choice) => counted(choice) ?? (own.get(choice) as number))
  return { ...estimate(output), estimated: choices.some((choice) => counted(choice) === undefined) }
}

import type { Receipt } from '../billing/receipt.ts'
import { isWarmUp } from '../protocols/engine-fields.ts'
import type { Choice } from '../protocols/reply.ts'
import type { ReplyReader } from '../upstream/reply/reader.ts'
import type { ForwardedCall } from './call.ts'

interface Output {
  readonly output: number
  readonly reasoning: number | null
  readonly estimated: boolean
}

/** How far a call came: the engine `worked` on its prompt, `answered`, or its answer was `served` to the client. */
export type Progress = 'worked' | 'answered' | 'served'

const NO_OUTPUT: Output = { output: 0, reasoning: 0, estimated: false }
/** A count below this share of our own cannot be for all the choices, whatever the tokenizer. */
const MIN_SHARE_OF_OWN = 0.6
/** Chunks that we count as more than this each hold several of the engine's tokens.  */
const MAX_OWN_TOKENS_A_TOKEN = 4

/** Bills what was served: by the engine's own counts where it gave them, and else by the model's tokenizer. */
export async function settleReply(call: ForwardedCall, reader: ReplyReader, progress: Progress): Promise<Receipt> {
  if (call.settled) return call.settle()
  const { conversation, model } = call.context
  const { counts } = reader
  const served = progress === 'served' && !isWarmUp(conversation)
  const whole = counts.output !== null && !reader.uncounted && reader.choices.length === 1
  const { output, reasoning, estimated } = !served
    ? NO_OUTPUT
    : whole
      ? { output: counts.output, reasoning: counts.reasoning, estimated: false }
      : await countOutput(call, reader)
  // SGLang leaves the count out when it is 0.
  const missed = model.engine.reportsCache && reader.finished && counts.input !== null
  const cacheRead = counts.cacheRead ?? (missed ? 0 : null)
  return call.settleWith({ ...counts, cacheRead, output, reasoning }, estimated, progress !== 'worked')
}

/**
 * The receipt for a stream as far as it has come, in `pieces` chunks of output. It errs low: a chunk is usually one
 * token, whatever a borrowed tokenizer makes of its text.
 */
export async function draftReply(call: ForwardedCall, reader: ReplyReader, pieces: number): Promise<Receipt> {
  const { counts, uncounted, choices } = reader
  if (pieces === 0) return call.draftWith({ ...counts, output: 0, reasoning: 0 })
  if (counts.output !== null && !uncounted && choices.length === 1) return call.draftWith(counts)
  const { output, reasoning } = await countOutput(call, reader)
  const byChunk = call.context.model.tokenizer.embedded && output <= MAX_OWN_TOKENS_A_TOKEN * pieces
  const least = byChunk ? Math.min(output, Math.max(pieces, counts.output ?? 0)) : output
  return call.draftWith({ ...counts, output: least, reasoning })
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

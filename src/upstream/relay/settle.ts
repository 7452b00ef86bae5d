import type { Receipt } from '../../billing/receipt.ts'
import { isWarmUp } from '../../protocols/engine-fields.ts'
import type { ReplyReader } from '../reply/reader.ts'
import type { ForwardedCall } from './call.ts'

/** Bills what the engine has produced: by its own counts where it gave them, and else by the model's tokenizer. */
export async function settleReply(call: ForwardedCall, reader: ReplyReader): Promise<Receipt> {
  const { input, cacheRead, cacheWrite, cacheWriteByTtl } = reader.counts
  let { output, reasoning } = reader.counts
  let estimated = false
  if (isWarmUp(call.context.conversation)) output = reasoning = 0
  else if (output === null || reader.uncounted) {
    const own = await countOutput(call, reader)
    output = Math.max(output ?? 0, own.output)
    reasoning = Math.max(reasoning ?? 0, own.reasoning)
    estimated = true
  }
  const byTtl = cacheWriteByTtl && Object.entries(cacheWriteByTtl).map(([ttl, tokens]) => [`ttl_${ttl}_tokens`, tokens])
  const usage = {
    prompt_tokens: input,
    completion_tokens: output,
    reasoning_tokens: reasoning,
    prompt_tokens_details: { cached_tokens: cacheRead, cache_write_tokens: cacheWrite },
    cache_creation: byTtl && Object.fromEntries(byTtl),
  }
  return call.settle(usage, { estimated })
}

async function countOutput(call: ForwardedCall, reader: ReplyReader): Promise<{ output: number; reasoning: number }> {
  const { tokenizer } = call.context.model
  const count = async (text: string): Promise<number> => (text === '' ? 0 : (await tokenizer.encode(text)).length)
  let reasoning = 0
  let answer = 0
  for (const choice of reader.choices) {
    const calls = choice.calls.map((called) => called.name + called.arguments).join('')
    reasoning += await count(choice.reasoning)
    answer += await count(choice.text + choice.refusal + calls)
  }
  return { output: reasoning + answer, reasoning }
}

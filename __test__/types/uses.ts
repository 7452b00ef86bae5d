// Compiled by types.spec.ts, and never run.

import { type Call, createMeter, meterFetch, type Receipt } from 'cachemeter'
import { createGateway } from 'cachemeter/gateway'
import OpenAI from 'openai'

declare const call: Call
await new OpenAI().chat.completions.create(call.engineRequest())

function cachedTokens(receipt: Receipt): number {
  if (receipt.endpoint === 'messages') return receipt.usage.cache_read_input_tokens
  if (receipt.endpoint === 'responses') return receipt.usage.input_tokens_details.cached_tokens
  if (receipt.endpoint === 'embeddings') return 0
  return receipt.usage.prompt_tokens_details.cached_tokens
}

cachedTokens(await call.settle())
meterFetch({ onReceipt: cachedTokens })
await createMeter({ onReceipt: cachedTokens })
await createMeter({
  onReceipt(receipt) {
    if (receipt.endpoint === 'chat') receipt.usage.prompt_tokens
    // @ts-expect-error Only a test of the endpoint tells the usage's shape.
    receipt.usage.prompt_tokens
    // @ts-expect-error Only the gateway serves embeddings.
    receipt.endpoint === 'embeddings'
  },
})
await createGateway({ onReceipt: (receipt) => receipt.endpoint === 'rerank' && receipt.usage.prompt_tokens })

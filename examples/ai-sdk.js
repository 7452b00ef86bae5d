// meterFetch under the AI SDK. It makes two paid calls, with the key in ANTHROPIC_API_KEY.
import { createAnthropic } from '@ai-sdk/anthropic'
import { generateText } from 'ai'
import { meterFetch } from 'cachemeter'

const fetch = meterFetch({
  onReceipt({ model, tokens, cost }, { reason }) {
    console.log(`${model}: ${tokens.cacheRead} of ${tokens.input} tokens cached, $${cost?.total}; miss: ${reason}`)
  },
})
const anthropic = createAnthropic({ fetch })

const system = {
  role: 'system',
  content: Array.from({ length: 300 }, (_, n) => `Rule ${n + 1}: ask before you pay for travel. `).join(''),
  providerOptions: { anthropic: { cacheControl: { type: 'ephemeral' } } },
}
for (const prompt of ['Who pays for a taxi?', 'Who pays for a hotel?']) {
  await generateText({ model: anthropic('claude-sonnet-4-6'), system, prompt, maxOutputTokens: 100 })
}
await fetch.close()

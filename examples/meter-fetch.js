// What the providers' caches save you, call by call. It makes four paid calls, and the SDKs read their usual
// variables: OPENAI_API_KEY and ANTHROPIC_API_KEY.
import Anthropic from '@anthropic-ai/sdk'
import { meterFetch } from 'cachemeter'
import OpenAI from 'openai'

const fetch = meterFetch({
  onReceipt({ model, tokens, cost }, { reason }) {
    const cached = `${tokens.cacheRead} of ${tokens.input} tokens cached`
    console.log(`${model}: ${cached}, $${cost?.total} against $${cost?.withoutCache} uncached; miss: ${reason}`)
  },
})
const openai = new OpenAI({ fetch })
const anthropic = new Anthropic({ fetch })

const handbook = Array.from({ length: 300 }, (_, n) => `Rule ${n + 1}: ask before you pay for travel. `).join('')

for (const question of ['Who pays for a taxi?', 'Who pays for a hotel?']) {
  await openai.responses.create({ model: 'gpt-5-mini', instructions: handbook, input: question })
  await anthropic.messages.create({
    model: 'claude-sonnet-4-6',
    max_tokens: 100,
    system: [{ type: 'text', text: handbook, cache_control: { type: 'ephemeral' } }],
    messages: [{ role: 'user', content: question }],
  })
}
await fetch.close()

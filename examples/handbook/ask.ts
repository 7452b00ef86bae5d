// Two questions on one long handbook: the second finds it cached, even through another SDK and endpoint.
//   CACHEMETER_KEY=... node examples/handbook/ask.ts MODEL
import Anthropic from '@anthropic-ai/sdk'
import OpenAI from 'openai'

const { CACHEMETER_URL: url = 'http://127.0.0.1:8787', CACHEMETER_KEY: apiKey = 'demo-key' } = process.env
const model = process.argv[2] ?? 'model'
const handbook = Array.from({ length: 300 }, (_, n) => `Rule ${n + 1}: ask before you pay for travel. `).join('')

const first = await new OpenAI({ baseURL: `${url}/v1`, apiKey }).chat.completions.create({
  model,
  max_tokens: 50,
  messages: [
    { role: 'system', content: handbook },
    { role: 'user', content: 'Who pays for a taxi?' },
  ],
})
console.log(`First question: ${first.usage?.prompt_tokens_details?.cached_tokens} tokens cached`)

const second = await new Anthropic({ baseURL: url, apiKey }).messages.create({
  model,
  max_tokens: 50,
  system: handbook,
  messages: [{ role: 'user', content: 'Who pays for a hotel?' }],
})
console.log(`Second question: ${second.usage.cache_read_input_tokens} tokens cached`)

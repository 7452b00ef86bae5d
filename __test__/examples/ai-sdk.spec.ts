import test from 'ava'
import { startProvider } from '../providers/provider.ts'
import { runExample } from './support.ts'

test('the AI SDK example marks its system prompt, and prints a bill for each call', async (t) => {
  const provider = await startProvider(t)
  const lines = await runExample('ai-sdk.js', { ANTHROPIC_BASE_URL: `${provider.url}/v1`, ANTHROPIC_API_KEY: 'key' })
  t.is(lines.length, 2)
  for (const line of lines) t.regex(line, /^claude-sonnet-4-6: 2048 of 3000 tokens cached, \$0\.0051204;/)
  t.like(JSON.parse(provider.requests[0].body).system[0], { cache_control: { type: 'ephemeral' } })
})

import { extractUsage, waitForUpdate } from '@pydantic/genai-prices'
import test from 'ava'
import { readUsage } from '../../src/protocols/usage/write.ts'

// Each is a prompt of 1,000 with 600 read, and 250 of output. The second item is what was written.
const SHAPES: Record<string, [object, number?]> = {
  chat: [{ prompt_tokens: 1000, completion_tokens: 250, prompt_tokens_details: { cached_tokens: 600 } }],
  messages: [
    { input_tokens: 100, cache_read_input_tokens: 600, cache_creation_input_tokens: 300, output_tokens: 250 },
    300,
  ],
  moonshot: [{ prompt_tokens: 1000, completion_tokens: 250, cached_tokens: 600 }],
  deepseek: [
    {
      prompt_tokens: 1000,
      completion_tokens: 250,
      prompt_cache_hit_tokens: 600,
      prompt_tokens_details: { cached_tokens: 0 },
    },
  ],
  mistral: [{ prompt_tokens: 1000, completion_tokens: 250, num_cached_tokens: 600 }],
  alibaba: [
    {
      prompt_tokens: 1000,
      completion_tokens: 250,
      prompt_tokens_details: { cached_tokens: 600, cache_creation_input_tokens: 300 },
    },
    300,
  ],
  litellm: [
    {
      prompt_tokens: 1000,
      completion_tokens: 250,
      total_tokens: 1250,
      cache_read_input_tokens: 600,
      cache_creation_input_tokens: 300,
    },
    300,
  ],
  'Messages counts under Chat names': [
    { prompt_tokens: 100, completion_tokens: 250, cache_read_input_tokens: 600, cache_creation_input_tokens: 300 },
    300,
  ],
  'thinking only in the total': [
    { prompt_tokens: 1000, completion_tokens: 50, total_tokens: 1250, prompt_tokens_details: { cached_tokens: 600 } },
  ],
  codex: [
    {
      input_tokens: 1000,
      cached_input_tokens: 600,
      cache_write_input_tokens: 300,
      output_tokens: 250,
      reasoning_output_tokens: 9,
      total_tokens: 1250,
    },
    300,
  ],
  langchain: [
    { input_tokens: 1000, output_tokens: 250, input_token_details: { cache_read: 600, cache_creation: 300 } },
    300,
  ],
  converse: [{ inputTokens: 100, cacheReadInputTokens: 600, cacheWriteInputTokens: 300, outputTokens: 250 }, 300],
  invoke: [{ inputTokenCount: 400, cacheReadInputTokenCount: 600, outputTokenCount: 250 }],
  gemini: [
    {
      promptTokenCount: 900,
      toolUsePromptTokenCount: 100,
      cachedContentTokenCount: 600,
      candidatesTokenCount: 50,
      thoughtsTokenCount: 200,
    },
  ],
  'Gemini in Python': [
    {
      prompt_token_count: 1000,
      cached_content_token_count: 600,
      candidates_token_count: 250,
      thoughts_token_count: null,
    },
  ],
  interactions: [
    { total_input_tokens: 1000, total_cached_tokens: 600, total_output_tokens: 50, total_thought_tokens: 200 },
  ],
  'AI SDK 5': [{ inputTokens: 1000, cachedInputTokens: 600, outputTokens: 250, totalTokens: 1250 }],
  'AI SDK 5 on Anthropic': [{ inputTokens: 400, cachedInputTokens: 600, outputTokens: 250, totalTokens: 650 }],
  'AI SDK 6': [
    { inputTokens: 1000, inputTokenDetails: { cacheReadTokens: 600, cacheWriteTokens: 300 }, outputTokens: 250 },
    300,
  ],
  'AI SDK middleware': [
    { inputTokens: { total: 1000, cacheRead: 600, cacheWrite: 300 }, outputTokens: { total: 250 } },
    300,
  ],
  'Claude Agent SDK': [
    { inputTokens: 100, cacheReadInputTokens: 600, cacheCreationInputTokens: 300, outputTokens: 250 },
    300,
  ],
  cursor: [{ inputTokens: 100, cacheReadTokens: 600, cacheWriteTokens: 300, outputTokens: 250 }, 300],
  'Pydantic AI': [{ input_tokens: 1000, cache_read_tokens: 600, cache_write_tokens: 300, output_tokens: 250 }, 300],
  "Mistral's SDK": [{ promptTokens: 1000, completionTokens: 250, numCachedTokens: 600 }],
  "OpenRouter's SDK": [
    { promptTokens: 1000, completionTokens: 250, promptTokensDetails: { cachedTokens: 600, cacheWriteTokens: 300 } },
    300,
  ],
  "OpenAI's agents": [
    { inputTokens: 1000, outputTokens: 250, inputTokensDetails: [{ cached_tokens: 200 }, { cached_tokens: 400 }] },
  ],
  ollama: [{ prompt_eval_count: 1000, prompt_eval_cached_count: 600, eval_count: 250 }],
  'a whole reply': [
    { model: 'm', usageMetadata: { promptTokenCount: 1000, cachedContentTokenCount: 600, candidatesTokenCount: 250 } },
  ],
}

test('every shape gives the same counts', (t) => {
  for (const [name, [usage, written = 0]] of Object.entries(SHAPES)) {
    const { input, cacheRead, cacheWrite, output } = readUsage(usage)
    t.deepEqual([input, cacheRead, cacheWrite ?? 0, output], [1000, 600, written, 250], name)
  }
})

test('usage that nothing recognises is refused, and so is a count that is no count', (t) => {
  for (const usage of [
    { tokens_in: 5 },
    { usage: { tokens_in: 5 } },
    { inputTokens: -1 },
    { promptTokenCount: 'five' },
  ]) {
    t.throws(() => readUsage(usage), { code: 'invalid_usage' })
  }
  t.is(readUsage({}).input, null)
  t.is(readUsage({ prompt_tokens: 9, kv_cache_hits: 5 }).served.unknownCount, 'kv_cache_hits')
})

test("it agrees with each of the price package's extractors for a language model", async (t) => {
  const COUNTS = { cache_read_tokens: 600, cache_write_tokens: 300, input_tokens: 1000, output_tokens: 250 }
  let compared = 0
  for (const provider of await waitForUpdate()) {
    for (const { api_flavor, root, mappings } of provider.extractors ?? []) {
      if (!/^(default|chat|responses|anthropic)$/.test(api_flavor) || typeof root !== 'string') continue
      const usage = {}
      // The last mapping of a path is its own count, and any before it adds that to a sum.
      for (const [name, dest] of new Map(mappings.map(({ path, dest }) => [[path].flat().join('.'), dest]))) {
        const [first, second, third] = name.split('.')
        if (!(dest in COUNTS) || third || /reasoning|citation/.test(name)) continue
        usage[first] = second ? { ...usage[first], [second]: COUNTS[dest] } : COUNTS[dest]
      }
      const theirs = extractUsage(provider, { [root]: usage }, api_flavor).usage
      const ours = readUsage({ [root]: usage })
      t.deepEqual(
        [ours.input, ours.cacheRead ?? 0, ours.cacheWrite ?? 0, ours.output ?? 0],
        ['input', 'cache_read', 'cache_write', 'output'].map((name) => theirs[`${name}_tokens`] ?? 0),
        `${provider.id} ${api_flavor}`,
      )
      compared++
    }
  }
  t.true(compared > 30)
})

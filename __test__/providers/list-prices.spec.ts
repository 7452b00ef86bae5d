import { calcPrice } from '@pydantic/genai-prices'
import test from 'ava'
import { createMeter, loadListPrices } from '../../index.ts'
import { ask } from '../support/requests.ts'

async function listed(t) {
  const prices = await loadListPrices()
  const meter = await createMeter({ termsFor: prices.termsFor })
  t.teardown(() => meter.close())
  const bill = (model, usage, { at = Date.now(), ...extra } = {}) =>
    meter.record({
      endpoint: 'chat',
      body: { ...ask('Be brief.', 'Hello', model), ...extra },
      tenant: 'acme',
      usage,
      at,
    })
  return { prices, bill }
}

test('a name chooses its preset and its entry in the list', async (t) => {
  const prices = await loadListPrices()
  for (const [model, preset, pricedAs] of [
    ['claude-sonnet-4-5-20250929', 'anthropic', 'anthropic/claude-sonnet-4-5'],
    ['anthropic/claude-sonnet-4.5', 'anthropic', 'anthropic/claude-sonnet-4-5'],
    ['openrouter/anthropic/claude-sonnet-4.5', 'anthropic', 'openrouter/anthropic/claude-sonnet-4.5'],
    [
      'us.anthropic.claude-sonnet-4-5-20250929-v1:0',
      'anthropic',
      'aws/regional.anthropic.claude-sonnet-4-5-20250929-v1:0',
    ],
    ['azure/gpt-4o', 'openai', 'azure/gpt-4o'],
    ['ft:gpt-4o-2024-08-06:acme::x', 'openai', 'openai/ft:gpt-4o'],
    ['o3', 'openai', 'openai/o3'],
    ['models/gemini-2.5-pro', 'automatic', 'google/gemini-2.5-pro'],
    ['groq/openai/gpt-oss-120b', 'automatic', 'groq/openai/gpt-oss-120b'],
    ['our-own-model', 'automatic', null],
    ['//', 'automatic', null],
  ]) {
    t.like(prices.assumption(model), { preset, pricedAs }, model)
  }
  t.is(prices.assumption('openai/gpt-oss-20b', 'https://api.groq.com/openai/v1').pricedAs, 'groq/openai/gpt-oss-20b')
})

test(`the provider's counts are billed as the price package bills them, by tier, date, hour and service`, async (t) => {
  const { bill } = await listed(t)
  const models = [
    'claude-3-haiku',
    'claude-sonnet-4-5',
    'claude-opus-4-6',
    'gpt-4o',
    'gpt-5-pro',
    'gpt-5.4',
    'gpt-5.6-sol',
    'o3',
    'deepseek-chat',
    'gemini-2.5-pro',
  ]
  for (const model of models) {
    for (const time of ['2025-01-05T20:00Z', '2026-11-01T03:00Z']) {
      for (const input of [50_000, 200_000, 200_001, 300_000]) {
        for (const service_tier of ['default', 'flex', 'priority']) {
          const written = /claude|5\.6/.test(model) ? 5000 : 0
          const details = { cached_tokens: 20_000, cache_write_tokens: written }
          const usage = { prompt_tokens: input, completion_tokens: 700, prompt_tokens_details: details }
          const { cost } = await bill(model, usage, { at: Date.parse(time), service_tier })
          const theirs = {
            input_tokens: input,
            output_tokens: 700,
            cache_read_tokens: 20_000,
            cache_write_tokens: written,
          }
          const { total_price } = calcPrice(theirs, model, {
            timestamp: new Date(time),
            priceContext: { service_tier },
          })
          t.true(
            Math.abs(Number(cost.total) - total_price) < 1e-9,
            `${model} ${time} ${input} ${service_tier}: ${cost.total}, ${total_price}`,
          )
        }
      }
    }
  }
})

test('it says what it assumed, and an unknown model has no cost', async (t) => {
  const { prices, bill } = await listed(t)
  t.is((await bill('claude-opus-9', { prompt_tokens: 10 })).cost, null)
  await bill('claude-sonnet-4-5', { prompt_tokens: 10 }, { speed: 'fast' })
  await bill('deepseek-chat', { prompt_tokens: 10 })
  const [unknown, tiered, hourly] = prices.assumptions().map(({ notes }) => notes.join(' '))
  t.regex(unknown, /anthropic preset, and no price.*minimum cacheable prefix is not known/)
  t.regex(tiered, /\$3 input, \$0\.3 cached and \$15 output.*over 200,000 tokens.*fast mode/)
  t.regex(hourly, /rough guide.*date or the hour/)
})

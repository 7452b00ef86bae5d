// What OpenRouter and Hugging Face read from a seller.
import Big from 'big.js'
import { Hono } from 'hono'
import type { Amount } from '../../billing/money.ts'
import { invalidField } from '../../ledger/keys/limits.ts'
import { BUDGET_GRACE_MS } from '../../ledger/receipts/recovery.ts'
import { mayUse } from '../../limits/models.ts'
import type { Model } from '../../meter/models.ts'
import { type CustomerPrices, tariffOf } from '../../meter/tariffs.ts'
import { headersOf } from '../http/client.ts'
import type { CallServices } from '../services.ts'
import { fieldsOf } from './input.ts'
import { PRIVATE } from './usage.ts'

const MAX_IDS = 10_000

export function marketplaceRoutes({ auth, meter, engines, ledger, uploads }: CallServices): Hono {
  return new Hono()
    .get('/v1/openrouter/models', async (c) => {
      const caller = await auth.caller(headersOf(c.req.raw))
      const names = (await engines.catalog.names()).filter((name) => mayUse(caller, name))
      return c.json({ data: names.flatMap((name) => listing(meter.model(name), caller.customer) ?? []) })
    })
    .post('/v1/usage/costs', async (c) => {
      const { tenant } = await auth.caller(headersOf(c.req.raw))
      const { requestIds: ids } = await fieldsOf<{ requestIds: unknown }>(uploads, c.req.raw, tenant, ['requestIds'])
      if (!Array.isArray(ids) || ids.length > MAX_IDS || !ids.every((id) => typeof id === 'string')) {
        throw invalidField('requestIds', `must be a list of at most ${MAX_IDS} strings`)
      }
      // One id must always give one cost, and a recovered receipt is soon replaced if its gateway was only paused.
      const costs = await ledger.costsOf(tenant, ids, Date.now() - BUDGET_GRACE_MS)
      const nano = (cost: Amount): number => new Big(cost).times(1e9).round(0, Big.roundUp).toNumber()
      const requests = costs.map(({ id, cost }) => ({ requestId: id, costNanoUsd: nano(cost ?? '0') }))
      return c.json({ requests }, 200, PRIVATE)
    })
}

const FLAG = { type: 'boolean' }
const range = (min: number, max: number): object => ({ type: 'range', min, max })
const PARAMETERS = {
  temperature: range(0, 2),
  top_p: range(0, 1),
  frequency_penalty: range(-2, 2),
  presence_penalty: range(-2, 2),
  max_tokens: { type: 'integer', min: 1 },
  seed: { type: 'integer' },
  stop: { type: 'array', max_items: 4 },
  response_format: { type: 'unknown' },
  tool_choice: { type: 'unknown' },
  tools: FLAG,
  structured_outputs: FLAG,
}

/** A model in OpenRouter's schema 2.4. One without a price is left out, since it would be sold for nothing. */
function listing(model: Model, customer: CustomerPrices | undefined): object | undefined {
  const { name, policy, engine, endpoints = ['chat'], openRouter } = model
  const { rates } = tariffOf(model, Date.now(), customer)
  if (!rates) return undefined
  const price = (type: string, rate: Amount, more?: object): object[] =>
    // A cached price of 0 is a discount. Left out, it would read as none.
    rate === '0' && type !== 'cached_prompt'
      ? []
      : [{ type, unit: 'token', cost_usd: new Big(rate).times('1e-6').toFixed(), ...more }]
  const lifetimes = policy.stores === 'markers' ? Object.entries(policy.lifetimes) : []
  const automatic = policy.stores === 'blocks' && {
    implicit: true,
    ttl_seconds: Number.isFinite(policy.ttlSeconds) ? policy.ttlSeconds : undefined,
  }
  const chats = endpoints.includes('chat')
  const cachePricing = [
    ...(rates.cachedInput === null ? [] : price('cached_prompt', rates.cachedInput, automatic || undefined)),
    ...lifetimes.flatMap(([ttl, { seconds }]) =>
      price('cache_write', rates.cacheWrite[ttl] ?? '0', { ttl_seconds: seconds }),
    ),
  ]
  const text = {
    type: 'text',
    supported_inputs: engine.contextTokens && { max_context_length: { value: engine.contextTokens, unit: 'token' } },
    pricing: [...price('prompt', rates.input), ...(chats ? cachePricing : [])],
  }
  const reply = {
    type: 'text',
    streaming: true,
    supported_parameters: { ...PARAMETERS, ...(engine.thinks && { reasoning: FLAG }) },
    pricing: price('completion', rates.output),
  }
  const scores = endpoints.filter((endpoint) => endpoint === 'embeddings' || endpoint === 'rerank')
  const outputs = [...(chats ? [reply] : []), ...scores.map((type) => ({ type, supported_parameters: {} }))]
  if (outputs.length === 0) return undefined
  const media = (engine.modalities ?? []).filter((type) => type === 'image' || type === 'audio')
  return {
    schema_version: '2.4',
    id: name,
    name,
    input_modalities: [text, ...(chats ? media : []).map((type) => ({ type }))],
    output_modalities: outputs,
    ...openRouter,
  }
}

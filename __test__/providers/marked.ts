import { createMeter } from '../../index.ts'
import { handbook } from '../support/requests.ts'

export const MINUTE = 60_000
export const FIVE = { type: 'ephemeral' }
export const HOUR = { type: 'ephemeral', ttl: '1h' }
export const RULES = handbook(2000)

export const text = (words, marker?) => ({ type: 'text', text: words, ...(marker && { cache_control: marker }) })
export const user = (...content) => ({ role: 'user', content })
export const assistant = (...content) => ({ role: 'assistant', content })

export function tool(name, marker?, description = handbook(1200, name)) {
  return { name, description, input_schema: { type: 'object' }, ...(marker && { cache_control: marker }) }
}

/** A meter for one test, and `send`, which records a request and gives its receipt. */
export async function metered(t, cache: any = 'explicit', model = 'model') {
  const meter = await createMeter({ models: { '*': { cache, price: { input: 1, output: 0 } } } })
  t.teardown(() => meter.close())
  const send = (body, { endpoint = 'messages' as any, at = 0, tenant = 'acme', usage = undefined as any } = {}) =>
    meter.record({ endpoint, body: { model, ...body }, tenant, at, usage })
  return { meter, send }
}

export const counts = ({ tokens }) => [tokens.cacheRead, tokens.cacheWrite]

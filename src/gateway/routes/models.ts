import { Hono } from 'hono'
import { checkModel, mayUse } from '../../limits/models.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import type { Model } from '../../meter/models.ts'
import { tariffOf } from '../../meter/tariffs.ts'
import type { Auth, Identity } from '../auth.ts'
import type { Engines } from '../engines.ts'
import { headersOf } from '../http/client.ts'

export interface ModelRouteOptions {
  readonly meter: CacheMeter
  readonly engines: Engines
  readonly auth: Auth
}

/** `GET /v1/models` and `/v1/models/{id}`, in one shape that OpenAI's and Anthropic's clients both read. */
export function modelRoutes({ meter, engines, auth }: ModelRouteOptions): Hono {
  const started = new Date()
  return new Hono()
    .get('/v1/models', async (c) => {
      const caller = await auth.caller(headersOf(c.req.raw))
      const names = (await engines.catalog.names()).filter((name) => mayUse(caller, name))
      const data = names.map((name) => describe(meter.model(name), caller, started))
      const [first_id = null, last_id = null] = [data[0]?.id, data.at(-1)?.id]
      return c.json({ object: 'list', data, has_more: false, first_id, last_id })
    })
    .get('/v1/models/:id{.+}', async (c) => {
      const caller = await auth.caller(headersOf(c.req.raw))
      checkModel(caller, c.req.param('id'))
      return c.json(describe(meter.model(c.req.param('id')), caller, started))
    })
}

function describe(model: Model, { customer }: Identity, created: Date): { id: string; [field: string]: unknown } {
  const { name, policy, engine } = model
  const { rates } = tariffOf(model, Date.now(), customer)
  return {
    id: name,
    object: 'model',
    created: Math.floor(created.getTime() / 1000),
    owned_by: 'cachemeter',
    type: 'model',
    display_name: name,
    created_at: created.toISOString(),
    lifecycle: 'active',
    line: null,
    deprecated_at: null,
    retires_at: null,
    context_length: engine.contextTokens ?? null,
    max_input_tokens: engine.contextTokens ?? null,
    max_tokens: null,
    capabilities: capabilitiesOf(model),
    pricing: rates && {
      // Hugging Face reads these two.
      input: Number(rates.input),
      output: Number(rates.output),
      input_per_million_usd: rates.input,
      output_per_million_usd: rates.output,
      cached_input_per_million_usd: rates.cachedInput ?? undefined,
      cache_write_per_million_usd: policy.stores === 'markers' ? rates.cacheWrite : undefined,
    },
  }
}

/** Every member of Anthropic's type, and two of our own. What is unknown is passed on, and so counts as supported. */
function capabilitiesOf({ policy, engine }: Model): object {
  const no = { supported: false }
  const yes = { supported: true }
  const thinks = { supported: engine.thinks !== false }
  return {
    prompt_caching: policy.stores !== 'nothing',
    cache_markers: policy.stores === 'markers',
    async_tools: no,
    batch: no,
    citations: no,
    code_execution: no,
    context_management: { ...no, clear_thinking_20251015: no, clear_tool_uses_20250919: no, compact_20260112: no },
    effort: { ...thinks, low: thinks, medium: thinks, high: thinks, xhigh: no, max: no },
    image_input: { supported: engine.modalities?.includes('image') ?? true },
    pdf_input: no,
    server_tools: { ...no, code_execution: no, web_search: no },
    structured_outputs: yes,
    thinking: { ...thinks, types: { adaptive: thinks, enabled: thinks, disabled: yes, between_tools: no } },
  }
}

import { type Context, Hono } from 'hono'
import { CachemeterError } from '../errors.ts'
import { RequestBody } from '../prompt/body.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { jsonObject, stringify } from '../prompt/json.ts'
import { errorReply } from '../protocols/errors.ts'
import { inferEndpoint } from '../protocols/infer-endpoint.ts'
import { toResponse } from '../upstream/relay/index.ts'
import { CALL_PATHS, type CallServices, type Calls } from './calls.ts'
import { FetchClient, headersOf } from './client.ts'
import { compact } from './compaction.ts'
import { type Count, Counting } from './counting.ts'
import { dashboardRoutes } from './dashboard/index.ts'
import { logFailure } from './log.ts'
import { modelRoutes } from './model-routes.ts'
import type { Caller } from './options.ts'
import { usageRoutes } from './usage-routes.ts'

export type Health = 'ok' | 'degraded' | 'draining' | 'unavailable'

const JSON_TYPE = { 'content-type': 'application/json' }

/** Every route. Each one that needs a key asks for it first, and errors become replies in `onError` alone. */
export function createApp(services: CallServices, calls: Calls, health: () => Health): Hono {
  const { auth, history, ledger, log, meter, metrics } = services
  const authenticate = (request: Request): Promise<Caller> => auth.caller(headersOf(request))
  const app = new Hono()

  for (const [path, endpoint] of CALL_PATHS) {
    app.post(path, async (c) => toResponse(await calls.handle(endpoint, new FetchClient(c.req.raw))))
  }
  app.post('/v1/responses/compact', async (c) => toResponse(await compact(calls, c.req.raw)))
  app.route('/', countingRoutes(services))
  app.route('/', modelRoutes(services))
  app.route('/', usageRoutes({ ledger, authenticate }))
  app.route('/', dashboardRoutes({ ledger, authenticate, models: () => meter.models() }))

  app.get('/v1/responses/:id', async (c) => {
    const { tenant } = await authenticate(c.req.raw)
    return c.body(await history.retrieve(tenant, c.req.param('id')), 200, { ...JSON_TYPE, 'cache-control': 'no-store' })
  })
  app.delete('/v1/responses/:id', async (c) => {
    const id = c.req.param('id')
    await history.delete((await authenticate(c.req.raw)).tenant, id)
    return c.json({ id, object: 'response', deleted: true })
  })
  app.get('/health', (c) => {
    const status = health()
    return c.json({ status }, status === 'ok' || status === 'degraded' ? 200 : 503)
  })
  app.get('/metrics', async (c) => {
    await auth.checkOperator(headersOf(c.req.raw))
    return metrics.scrape()
  })

  app.notFound((c) => refuseRoute(app, c))
  return app.onError((error, c) => {
    logFailure(log, { route: c.req.routePath }, error)
    return toResponse(errorReply(shapeOf(c), error))
  })
}

function countingRoutes({ auth, meter, engines, history }: CallServices): Hono {
  const counting = new Counting(meter, engines)
  const count = async (c: Context, named?: Endpoint): Promise<Count> => {
    const client = new FetchClient(c.req.raw)
    const { tenant } = await auth.caller(client)
    const bytes = await client.body()
    if (named === 'messages') return counting.request(named, bytes, tenant)
    const body = RequestBody.from(bytes)
    const endpoint = named ?? (isWholeRequest(body) ? inferEndpoint(body.value) : undefined)
    if (!endpoint) return counting.text(body)
    const expanded = endpoint === 'responses' ? (await history.expand(tenant, bytes)).body : undefined
    return counting.request(endpoint, RequestBody.from(expanded ?? body), tenant)
  }
  const inputTokens = ({ count, estimated }: Count): object => ({
    input_tokens: count,
    estimated: estimated || undefined,
  })

  return new Hono()
    .post('/v1/messages/count_tokens', async (c) => c.json(inputTokens(await count(c, 'messages'))))
    .post('/v1/responses/input_tokens', async (c) =>
      c.json({ object: 'response.input_tokens', ...inputTokens(await count(c, 'responses')) }),
    )
    .post('/v1/tokenize', async (c) => {
      const counted = await count(c)
      const json = jsonObject({
        model: stringify(counted.model),
        count: String(counted.count),
        estimated: counted.estimated ? 'true' : undefined,
        tokens: `[${(await counted.tokens()).join(',')}]`,
      })
      return c.body(json, 200, JSON_TYPE)
    })
}

/** `text` alone does not tell, since a Responses request has a setting of that name. */
function isWholeRequest({ value }: RequestBody): boolean {
  return (value.messages ?? value.input ?? value.previous_response_id) != null
}

function shapeOf({ req }: Context): Endpoint {
  return req.path.startsWith('/v1/messages') || req.header('anthropic-version') ? 'messages' : 'chat'
}

function refuseRoute(app: Hono, c: Context): Response {
  const { method, path } = c.req
  const allowed = app.routes
    .filter((route) => route.path === path && route.method !== 'ALL')
    .map((route) => route.method)
  const meant = path.replace(/^(\/v1)*/, '/v1')
  const hint =
    meant !== path && app.routes.some((route) => route.path === meant)
      ? `. Check the base URL: the route is ${meant}`
      : ''
  const error =
    allowed.length > 0
      ? new CachemeterError('invalid_request', `${path} takes ${allowed.join(' or ')}, not ${method}`, { status: 405 })
      : new CachemeterError('not_found', `there is no route ${method} ${path}${hint}`)
  const reply = errorReply(shapeOf(c), error)
  if (allowed.length > 0) reply.headers.allow = allowed.join(', ')
  return toResponse(reply)
}

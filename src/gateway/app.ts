import { type Context, Hono } from 'hono'
import { CachemeterError } from '../errors.ts'
import { RequestBody } from '../json/body.ts'
import { stringify } from '../json/values.ts'
import { inTurns } from '../ledger/turns.ts'
import { checkModel } from '../limits/models.ts'
import { inSlices } from '../native/time-slices.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { errorReply, type PlainReply } from '../protocols/errors.ts'
import { inferEndpoint } from '../protocols/infer-endpoint.ts'
import type { Identity } from './auth.ts'
import { CALL_PATHS, type Calls } from './calls.ts'
import { type Count, Counting } from './counting.ts'
import { dashboardRoutes } from './dashboard/index.ts'
import { FetchClient, headersOf } from './http/client.ts'
import { accountRoutes } from './routes/account.ts'
import { compact } from './routes/compaction.ts'
import { marketplaceRoutes } from './routes/marketplaces.ts'
import { modelRoutes } from './routes/models.ts'
import { streamed, usageRoutes } from './routes/usage.ts'
import type { CallServices } from './services.ts'
import { logFailure } from './telemetry/log.ts'

export type Health = 'ok' | 'degraded' | 'draining' | 'unavailable'

const JSON_TYPE = { 'content-type': 'application/json' }

/** Every route. Each one that needs a key asks for it first, and errors become replies in `onError` alone. */
export function createApp(services: CallServices, calls: Calls, health: () => Health): Hono {
  const { auth, history, ledger, log, meter, metrics } = services
  const authenticate = (request: Request): Promise<Identity> => auth.caller(headersOf(request))
  const app = new Hono()

  for (const [path, endpoint] of CALL_PATHS) {
    app.post(path, (c) => calls.respond(endpoint, new FetchClient(c.req.raw)))
  }
  app.post('/v1/responses/compact', (c) => compact(calls, c.req.raw))
  app.route('/', countingRoutes(services))
  app.route('/', modelRoutes(services))
  app.route('/', accountRoutes(services))
  app.route('/', marketplaceRoutes(services))
  app.route('/', usageRoutes({ ledger, authenticate }))
  app.route('/', dashboardRoutes({ ledger, authenticate, meter }))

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

/** Its answer lists every token. */
const MAX_TOKENIZED_BYTES = 8 * 1024 * 1024
const TOKENS_A_TURN = 16_384

function countingRoutes({ auth, meter, engines, history, uploads }: CallServices): Hono {
  const counting = new Counting(meter, engines)
  const countBody = async (tenant: string, bytes: Buffer, named: Endpoint | undefined): Promise<Count> => {
    if (named === 'messages') return counting.request(named, bytes, tenant)
    const body = await inSlices(RequestBody.read(bytes))
    const endpoint = named ?? (isWholeRequest(body) ? inferEndpoint(body.value) : undefined)
    if (!endpoint) return counting.text(body)
    const expanded = endpoint === 'responses' ? (await history.expand(tenant, bytes)).body : undefined
    return counting.request(endpoint, expanded ? await inSlices(RequestBody.read(expanded)) : body, tenant)
  }
  const count = async <T>(
    c: Context,
    named: Endpoint | undefined,
    show: (count: Count) => T | Promise<T>,
  ): Promise<T> => {
    const client = new FetchClient(c.req.raw)
    const caller = await auth.caller(client)
    const work = async (bytes: Buffer): Promise<T> => {
      const counted = await countBody(caller.tenant, bytes, named)
      checkModel(caller, counted.model)
      return show(counted)
    }
    return uploads.read(client, caller.tenant, work, named ? undefined : MAX_TOKENIZED_BYTES)
  }
  const inputTokens = ({ count, estimated }: Count): object => ({
    input_tokens: count,
    estimated: estimated || undefined,
  })

  return new Hono()
    .post('/v1/messages/count_tokens', async (c) => c.json(await count(c, 'messages', inputTokens)))
    .post('/v1/responses/input_tokens', async (c) =>
      c.json({ object: 'response.input_tokens', ...(await count(c, 'responses', inputTokens)) }),
    )
    .post('/v1/tokenize', (c) =>
      count(c, undefined, async (counted) =>
        streamed(tokensJson(counted, (await counted.tokens()) as readonly number[]), JSON_TYPE),
      ),
    )
}

/** A slice at a time, since a million ids would hold the event loop. */
async function* tokensJson({ model, count, estimated }: Count, ids: readonly number[]): AsyncGenerator<string> {
  yield `${stringify({ model, count, estimated: estimated || undefined }).slice(0, -1)},"tokens":[`
  let separator = ''
  for await (const slice of inTurns(ids, TOKENS_A_TURN)) {
    yield separator + slice.join(',')
    separator = ','
  }
  yield ']}'
}

/** `text` alone does not tell, since a Responses request has a setting of that name. */
function isWholeRequest({ value }: RequestBody): boolean {
  return (value.messages ?? value.input ?? value.previous_response_id) != null
}

function toResponse({ status, headers, body }: PlainReply): Response {
  return new Response(body, { status, headers })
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

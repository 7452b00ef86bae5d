import { type Context, Hono } from 'hono'
import { bodyLimit } from 'hono/body-limit'
import { csrf } from 'hono/csrf'
import { HTTPException } from 'hono/http-exception'
import type { ContentfulStatusCode } from 'hono/utils/http-status'
import { CachemeterError } from '../../errors.ts'
import { entriesCsv, statementCsv, totalsCsvPieces } from '../../ledger/reports/csv.ts'
import { parseGroupings } from '../../ledger/reports/query.ts'
import type { Ledger } from '../../ledger/types.ts'
import { mayUse } from '../../limits/models.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import { findModelKey } from '../../meter/model-patterns.ts'
import { describeModel } from '../../meter/models.ts'
import type { Identity } from '../auth.ts'
import { csvResponse } from '../routes/usage.ts'
import { Administration } from './admin.ts'
import { accountOf, billingPage, statementPage } from './billing.ts'
import { callPage } from './call.ts'
import { callsPage } from './calls.ts'
import { PAGE_HEADERS, type Page, problemPage, render, signInPage } from './layout.ts'
import { modelsPage } from './models.ts'
import { overviewPage } from './overview.ts'
import { SealedCookie } from './session.ts'
import { filterOf, keptCalls, type OfferedModel, type Visit } from './visit.ts'

export interface DashboardOptions {
  ledger: Ledger
  /** Says whose key a request carries, or throws a 401. It is asked for every page, so a revoked key is signed out. */
  authenticate(request: Request): Promise<Identity>
  meter: CacheMeter
}

const PATHS = ['/dashboard', '/dashboard/']
const SESSION_SECONDS = 12 * 3600
const LARGEST_FORM = 16_384
/** What fits in a header, and sealed, in a cookie. */
const POSSIBLE_KEY = /^[!-~]{1,2800}$/

/** `/dashboard`: pages made on the server, with no script. Mount it at the root. */
export function dashboardRoutes(options: DashboardOptions): Hono {
  const dashboard = new Dashboard(options)
  return new Hono()
    .on('GET', PATHS, (c) => dashboard.show(c))
    .on('POST', PATHS, csrf(), bodyLimit({ maxSize: LARGEST_FORM }), (c) => dashboard.act(c))
    .onError((error, c) => {
      if (error instanceof CachemeterError) return respond(c, problemPage(error.message), undefined, error.status)
      if (!(error instanceof HTTPException)) throw error
      const problem = error.status === 413 ? 'the form is too large' : 'the form did not come from this dashboard'
      return respond(c, problemPage(problem), undefined, error.status)
    })
}

function respond(c: Context, page: Page, visit?: Visit, status = 200): Response {
  return c.html(render(page, visit), status as ContentfulStatusCode, PAGE_HEADERS)
}

class Dashboard {
  readonly #options: DashboardOptions
  readonly #session: SealedCookie
  readonly #admin: Administration

  constructor(options: DashboardOptions) {
    this.#options = options
    this.#session = new SealedCookie('cachemeter_session', options.ledger.secret, SESSION_SECONDS)
    this.#admin = new Administration(options.ledger.secret)
  }

  async show(c: Context): Promise<Response> {
    const visit = await this.#visit(c)
    if (!visit) return respond(c, signInPage(destination(c)))
    switch (visit.query.view) {
      case 'export':
        return exportCsv(visit)
      case 'calls':
        return respond(c, await callsPage(visit), visit)
      case 'call':
        return respond(c, await callPage(visit), visit)
      case 'billing':
        return respond(c, await billingPage(visit), visit)
      case 'statement':
        return visit.query.format === 'csv' ? exportStatement(visit) : respond(c, await statementPage(visit), visit)
      case 'models':
        return respond(c, modelsPage(visit), visit)
      case 'keys':
        return respond(c, await this.#admin.show(c, visit), visit)
      default:
        return respond(c, await overviewPage(visit), visit)
    }
  }

  async act(c: Context): Promise<Response> {
    const form = new URLSearchParams(await c.req.text())
    const field = (name: string): string => form.get(name)?.trim() ?? ''
    const action = c.req.query('action')
    if (action === 'sign-in') return this.#signIn(c, field('key'))
    if (action === 'sign-out') {
      this.#session.clear(c)
      this.#admin.signOut(c)
      return c.redirect('?view=overview', 303)
    }

    const visit = await this.#visit(c)
    if (!visit)
      return respond(c, signInPage(new URLSearchParams({ view: 'keys' }), 'Sign in again first.'), undefined, 401)
    const result = await this.#admin.act(c, visit, form)
    return result instanceof Response ? result : respond(c, result, visit, 400)
  }

  async #signIn(c: Context, key: string): Promise<Response> {
    const next = destination(c)
    if (!(await this.#viewer(c, key)))
      return respond(c, signInPage(next, 'That key is unknown or revoked, or has expired.'), undefined, 401)
    this.#session.write(c, key)
    return c.redirect(`?${next}`, 303)
  }

  async #visit(c: Context): Promise<Visit | undefined> {
    const viewer = await this.#viewer(c, this.#session.read(c) ?? '')
    if (!viewer) return undefined
    const { ledger, meter } = this.#options
    // The advice links to a `cause`, which is the one thing that these pages call a miss reason.
    const { cause, ...query } = c.req.query()
    if (cause) query.reason = cause
    const [models, prunedBefore] = [offeredTo(viewer, meter), await ledger.prunedBefore()]
    return { ledger, models, viewer, prunedBefore, query, now: Date.now(), baseUrl: baseUrlOf(c) }
  }

  async #viewer(c: Context, key: string): Promise<Identity | undefined> {
    if (!POSSIBLE_KEY.test(key)) return undefined
    try {
      const headers = { authorization: `Bearer ${key}`, 'x-api-key': key }
      const viewer = await this.#options.authenticate(new Request(c.req.url, { headers }))
      // A viewer without a tenant would see them all.
      return typeof viewer.tenant === 'string' ? { ...viewer, admin: viewer.admin === true } : undefined
    } catch (error) {
      if (error instanceof CachemeterError && error.status === 401) return undefined
      throw error
    }
  }
}

/** The configured models that a caller may use, and those that its limits name within a pattern. */
function offeredTo(caller: Identity, meter: CacheMeter): OfferedModel[] {
  const { limits, tenantLimits, customer, prepaid } = caller
  const configured = meter.models().map(({ id }) => id)
  const named = [...(limits?.models ?? []), ...(tenantLimits?.models ?? [])].filter((name) =>
    findModelKey(configured, name),
  )
  const needsPrice = (prepaid ?? limits?.spend ?? tenantLimits?.spend) !== undefined
  return [...new Set([...configured, ...named])]
    .filter((name) => mayUse(caller, name))
    .map((name) => {
      const model = meter.model(name)
      const info = describeModel(model, customer)
      return { ...info, chats: (model.endpoints?.includes('chat') ?? true) && !(needsPrice && info.rates === null) }
    })
}

/** A proxy hides its scheme, its host and its path prefix. The browser names the page that it came from, which has them. */
function baseUrlOf(c: Context): string {
  const referrer = c.req.header('sec-fetch-site') === 'same-origin' ? c.req.header('referer') : undefined
  const pages = [referrer, c.req.url].map((url) => /^(https?:\/\/[^?#]*)\/dashboard\/?(?:[?#]|$)/.exec(url ?? '')?.[1])
  return pages.find(Boolean) ?? new URL(c.req.url).origin
}

/** The page that was asked for before signing in. Only its query is kept, so it is always on this dashboard. */
function destination(c: Context): URLSearchParams {
  const query = new URL(c.req.url).searchParams
  query.delete('action')
  if (!query.has('view')) query.set('view', 'overview')
  return query
}

async function exportCsv(visit: Visit): Promise<Response> {
  const { ledger, viewer, query } = visit
  const audience = viewer.admin ? 'operator' : 'tenant'
  if (!query.by) return csvResponse('usage.csv', entriesCsv(ledger.scan(keptCalls(visit)), audience))
  const groupings = parseGroupings('by', query.by)
  const groups = await ledger.totalsBy(groupings, filterOf(visit))
  return csvResponse('totals.csv', totalsCsvPieces(groups, groupings, audience))
}

async function exportStatement(visit: Visit): Promise<Response> {
  const statement = await visit.ledger.statement(accountOf(visit), visit.query.month)
  return csvResponse(`statement-${statement.month}.csv`, [statementCsv(statement)].values())
}

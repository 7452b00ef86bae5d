import { Hono } from 'hono'
import { CachemeterError } from '../errors.ts'
import { entriesCsv, totalsCsv } from '../ledger/csv.ts'
import { parseFilter, parseGroupings } from '../ledger/query.ts'
import { combineTotals } from '../ledger/totals.ts'
import type { Ledger } from '../ledger/types.ts'
import { entryForTenant, totalsForTenant } from '../ledger/views.ts'

export interface UsageRouteOptions {
  ledger: Ledger
  /** Says whose request this is, or throws. */
  authenticate(request: Request): Promise<{ tenant: string }>
}

const FILTERS = ['from', 'to', 'model', 'key', 'reason', 'format']
const PRIVATE = { 'cache-control': 'no-store' }

/** `GET /v1/usage` and `/v1/usage/totals`, for the caller's tenant alone. Mount it at the root; it throws its errors. */
export function usageRoutes({ ledger, authenticate }: UsageRouteOptions): Hono {
  const read = async (request: Request, extra: readonly string[]) => {
    const { tenant } = await authenticate(request)
    // A filter without a tenant would match them all.
    if (typeof tenant !== 'string') throw new CachemeterError('forbidden', 'the caller has no tenant')
    const query = parametersOf(request, [...FILTERS, ...extra])
    if (query.format && query.format !== 'json' && query.format !== 'csv')
      throw invalid('format', 'must be json or csv')
    return { query, filter: { ...parseFilter(query), tenant } }
  }

  return new Hono()
    .get('/v1/usage', async (c) => {
      const { query, filter } = await read(c.req.raw, ['limit', 'after'])
      const paging = { limit: query.limit ? Number(query.limit) : undefined, after: query.after || undefined }
      if (query.format === 'csv' && !query.limit && !query.after) {
        return csvResponse('usage.csv', entriesCsv(ledger.scan(filter), 'tenant'))
      }
      const { entries, hasMore } = await ledger.list({ ...filter, ...paging })
      if (query.format === 'csv') return csvResponse('usage.csv', entriesCsv([entries], 'tenant'))
      const page = { object: 'list', data: entries.map(entryForTenant), has_more: hasMore }
      return c.json({ ...page, last_id: entries.at(-1)?.id ?? null }, 200, PRIVATE)
    })
    .get('/v1/usage/totals', async (c) => {
      const { query, filter } = await read(c.req.raw, ['by'])
      const groupings = query.by ? parseGroupings('by', query.by) : []
      const groups = await ledger.totalsBy(groupings, filter)
      if (query.format === 'csv') return csvResponse('totals.csv', [totalsCsv(groups, groupings, 'tenant')].values())
      const data = groupings.length > 0 ? groups.map(totalsForTenant) : []
      return c.json({ totals: totalsForTenant(combineTotals(groups)), data }, 200, PRIVATE)
    })
}

function invalid(param: string, problem: string): CachemeterError {
  return new CachemeterError('invalid_request', `${param} ${problem}`, { param })
}

/** A misspelt or repeated filter that was passed over would give a wrong total. */
function parametersOf(request: Request, known: readonly string[]): Record<string, string | undefined> {
  const query: Record<string, string> = {}
  for (const [name, value] of new URL(request.url).searchParams) {
    if (!known.includes(name)) throw invalid(name, `is not a parameter of this route, which takes ${known.join(', ')}`)
    if (name in query) throw invalid(name, 'is given more than once')
    query[name] = value
  }
  return query
}

/** A download that is read from the ledger no faster than the client takes it. */
export async function csvResponse(name: string, pieces: AsyncIterator<string> | Iterator<string>): Promise<Response> {
  const first = await pieces.next()
  const body = new ReadableStream<Uint8Array>({
    start: (controller) => controller.enqueue(Buffer.from(first.value)),
    async pull(controller) {
      const piece = await pieces.next()
      if (piece.done) controller.close()
      else controller.enqueue(Buffer.from(piece.value))
    },
  })
  return new Response(body, {
    headers: {
      ...PRIVATE,
      'content-type': 'text/csv; charset=utf-8',
      'content-disposition': `attachment; filename="${name}"`,
      'x-content-type-options': 'nosniff',
    },
  })
}

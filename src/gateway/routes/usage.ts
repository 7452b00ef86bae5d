import { Hono } from 'hono'
import { CachemeterError } from '../../errors.ts'
import { invalidField as invalid } from '../../ledger/keys/limits.ts'
import { entriesCsv, totalsCsvPieces } from '../../ledger/reports/csv.ts'
import { parseFilter, parseGroupings } from '../../ledger/reports/query.ts'
import { combineTotals } from '../../ledger/reports/totals.ts'
import { type Audience, entryForTenant, totalsForTenant } from '../../ledger/reports/views.ts'
import { inTurns } from '../../ledger/turns.ts'
import type { Ledger, LedgerEntry, Totals } from '../../ledger/types.ts'
import { parametersOf } from './input.ts'

export interface UsageRouteOptions {
  ledger: Ledger
  /** Says whose request this is, or throws. */
  authenticate(request: Request): Promise<{ tenant: string }>
  /** For the operator, the routes are under `/admin`, over any tenant, and with the engine's own counts. */
  audience?: Audience
}

const FILTERS = ['from', 'to', 'model', 'key', 'reason', 'status', 'tz', 'format']
export const PRIVATE = { 'cache-control': 'no-store' }
const JSON_TYPE = { 'content-type': 'application/json' }

/** `GET /v1/usage` and `/v1/usage/totals`, for the caller's tenant alone. Mount it at the root; it throws its errors. */
export function usageRoutes({ ledger, authenticate, audience = 'tenant' }: UsageRouteOptions): Hono {
  const forOperator = audience === 'operator'
  const path = forOperator ? '/admin/usage' : '/v1/usage'
  const showEntry = (entry: LedgerEntry): object => (forOperator ? entry : entryForTenant(entry))
  const showTotals = (totals: Totals): object => (forOperator ? totals : totalsForTenant(totals))
  const read = async (request: Request, extra: readonly string[]) => {
    const { tenant } = await authenticate(request)
    // A filter without a tenant would match them all.
    if (typeof tenant !== 'string') throw new CachemeterError('forbidden', 'the caller has no tenant')
    const query = parametersOf(request, [...FILTERS, ...extra, ...(forOperator ? ['tenant'] : [])])
    if (query.format && query.format !== 'json' && query.format !== 'csv')
      throw invalid('format', 'must be json or csv')
    // An unset variable must not turn one tenant's invoice into everyone's.
    if (query.tenant === '') throw invalid('tenant', 'is empty')
    return { query, filter: { ...parseFilter(query), tenant: forOperator ? query.tenant : tenant } }
  }

  return new Hono()
    .get(path, async (c) => {
      const { query, filter } = await read(c.req.raw, ['limit', 'after'])
      const paging = { limit: query.limit ? Number(query.limit) : undefined, after: query.after || undefined }
      if (query.format === 'csv' && !query.limit && !query.after) {
        return csvResponse('usage.csv', entriesCsv(ledger.scan(filter), audience))
      }
      const { entries, hasMore } = await ledger.list({ ...filter, ...paging })
      if (query.format === 'csv') return csvResponse('usage.csv', entriesCsv([entries], audience))
      const page = { object: 'list', data: entries.map(showEntry), has_more: hasMore }
      return c.json({ ...page, last_id: entries.at(-1)?.id ?? null }, 200, PRIVATE)
    })
    .get(`${path}/totals`, async (c) => {
      const { query, filter } = await read(c.req.raw, ['by'])
      const groupings = query.by ? parseGroupings('by', query.by) : []
      const groups = await ledger.totalsBy(groupings, filter)
      if (query.format === 'csv')
        return csvResponse('totals.csv', totalsCsvPieces(groups, groupings, audience, filter.timeZone))
      return streamed(totalsJson(groups, groupings.length > 0, showTotals), JSON_TYPE)
    })
}

async function* totalsJson(
  groups: Totals[],
  listed: boolean,
  show: (totals: Totals) => object,
): AsyncGenerator<string> {
  const sums: Totals[] = []
  for await (const slice of inTurns(groups)) sums.push(combineTotals(slice))
  yield `{"totals":${JSON.stringify(show(combineTotals(sums)))},"data":[`
  let separator = ''
  for await (const slice of inTurns(listed ? groups : [])) {
    yield separator + JSON.stringify(slice.map(show)).slice(1, -1)
    separator = ','
  }
  yield ']}'
}

type Pieces = AsyncIterator<string> | Iterator<string>

export function csvResponse(name: string, pieces: Pieces): Promise<Response> {
  return streamed(pieces, {
    'content-type': 'text/csv; charset=utf-8',
    'content-disposition': `attachment; filename="${name}"`,
    'x-content-type-options': 'nosniff',
  })
}

/** A reply that is made no faster than the client takes it. A failure of its first piece is still an HTTP error. */
export async function streamed(pieces: Pieces, headers: Record<string, string>): Promise<Response> {
  const first = await pieces.next()
  const body = new ReadableStream<Uint8Array>({
    start: (controller) => controller.enqueue(Buffer.from(first.value)),
    async pull(controller) {
      const piece = await pieces.next()
      if (piece.done) controller.close()
      else controller.enqueue(Buffer.from(piece.value))
    },
  })
  return new Response(body, { headers: { ...PRIVATE, ...headers } })
}

// Money that is not a call. Entries are only ever added, each under the lock that `nextRevision` takes.
import { hash, randomUUID } from 'node:crypto'
import Big from 'big.js'
import { sql } from 'kysely'
import { type Amount, subtractAmounts } from '../../billing/money.ts'
import { CachemeterError } from '../../errors.ts'
import { sumAmounts } from '../database/amounts.ts'
import type { Database, Db } from '../database/database.ts'
import type { EntryRow } from '../database/tables.ts'
import { audit, nextRevision } from '../keys/audit.ts'
import { checkTenantName } from '../keys/keys.ts'
import { invalidField } from '../keys/limits.ts'
import { touchTenant } from '../keys/tenant-rows.ts'
import { decodeReceipt, indexed } from '../receipts/rows.ts'
import { checkPageSize, DEFAULT_PAGE, periodOf } from '../reports/list.ts'
import { combineTotals, totalsBy } from '../reports/totals.ts'
import type { AccountEntry, AddedEntry, CreditRequest, EntryQuery, UsageFilter } from '../types.ts'
import { recordEvents } from './events.ts'

const MAX_REFERENCE = 200
const MAX_NOTE = 1000
/** The receipts that count against a balance. */
export const PREPAID = sql`prepaid = 'yes'`

/** Asking twice gives one id, here or in a copy of this ledger. */
const idOf = (...parts: unknown[]): string => `entry_${hash('sha256', JSON.stringify(parts), 'hex').slice(0, 32)}`

function entryOf({ id, time, name: tenant, kind, amount, reference, note }: EntryRow): AccountEntry {
  return { id, time, tenant, kind, amount, reference, note }
}

function parseText(param: string, text: unknown, most: number): string | null {
  if (text == null) return null
  if (typeof text === 'string' && text.length <= most && !/[\0\p{Cs}]/u.test(text)) return text.trim() || null
  throw invalidField(param, `must be a text of at most ${most} characters`)
}

function parseAmount(sent: unknown): Amount {
  const text = typeof sent === 'string' || typeof sent === 'number' ? String(sent) : ''
  if (/^\d{1,12}(\.\d{1,12})?$/.test(text) && Number(text) > 0) return new Big(text).toFixed()
  throw invalidField('amount', 'must be dollars above 0, such as "20" or "20.50"')
}

/** An entry is dated no earlier than its tenant's first credit, from when on it counts toward the balance. */
async function append(transaction: Db, revision: number, sent: AccountEntry, actor: string): Promise<AccountEntry> {
  const { tenant, id, kind, amount, reference } = sent
  const since = (await touchTenant(transaction, tenant, { revision })).prepaid_from
  const entry = { ...sent, time: Math.max(sent.time, since ?? 0) }
  const names = { tenant: indexed(tenant), name: tenant.replaceAll('\0', '?') }
  await transaction
    .insertInto('cachemeter_entries')
    .values({ ...entry, ...names, revision })
    .execute()
  const details = { id, amount, reference }
  await audit(transaction, revision, { actor, action: `${kind}.added`, tenant, keyId: null, details })
  await recordEvents(transaction, [{ id, type: 'entry', tenant, time: entry.time, data: entry }])
  return entry
}

/** A first credit takes effect at `startsAt`, by when every gateway must know of it. */
export async function addCredit(
  db: Db,
  tenant: string,
  request: CreditRequest,
  { actor, now, startsAt }: { actor: string; now: number; startsAt: number },
): Promise<AddedEntry> {
  checkTenantName(tenant)
  const amount = parseAmount(request.amount)
  const reference = parseText('reference', request.reference, MAX_REFERENCE)
  const note = parseText('note', request.note, MAX_NOTE)
  // An unset variable must not turn off the guard against repeats.
  if (request.reference != null && reference === null) throw invalidField('reference', 'is empty')
  const id = idOf('credit', tenant, reference ?? randomUUID())
  return db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const known = await transaction.selectFrom('cachemeter_entries').selectAll().where('id', '=', id).executeTakeFirst()
    if (known?.amount === amount) return { ...entryOf(known), repeated: true }
    if (known) throw invalidField('reference', `was already used for a credit of $${known.amount}, not $${amount}`)
    if ((await touchTenant(transaction, tenant, { revision })).prepaid_from === null) {
      await touchTenant(transaction, tenant, { revision, prepaid_from: startsAt })
    }
    const entry: AccountEntry = { id, time: now, tenant, kind: 'credit', amount, reference, note }
    return { ...(await append(transaction, revision, entry, actor)), repeated: false }
  })
}

export async function addRefund(db: Db, id: string, sent: unknown, actor: string, now: number): Promise<AddedEntry> {
  const note = parseText('note', sent, MAX_NOTE)
  const reference = indexed(id)
  return db.transaction().execute(async (transaction) => {
    const revision = await nextRevision(transaction)
    const [known] = await refundsOf(transaction, [reference])
    if (known) return { ...entryOf(known), repeated: true }
    const receipts = transaction.selectFrom('cachemeter_receipts').selectAll()
    const row = await receipts.where('id', '=', reference).executeTakeFirst()
    if (!row) throw new CachemeterError('not_found', `there is no receipt with the id ${reference}`)
    const { tenant, cost, status } = decodeReceipt(row)
    const amount = cost?.total ?? '0'
    // A recovered receipt may yet be replaced by one that costs something.
    if (amount === '0' && status !== 'recovered')
      throw invalidField('id', 'names a call that cost nothing, so there is nothing to refund')
    const entry = {
      id: idOf('refund', reference, 0),
      time: now,
      tenant,
      kind: 'refund',
      amount,
      reference,
      note,
    } as const
    return { ...(await append(transaction, revision, entry, actor)), repeated: false }
  })
}

function refundsOf(db: Db, receiptIds: readonly string[]): Promise<EntryRow[]> {
  const refunds = db.selectFrom('cachemeter_entries').selectAll().where('kind', '=', 'refund')
  return refunds.where('reference', 'in', receiptIds).orderBy('revision').execute()
}

/** Keeps the refunds of these calls equal to what each now costs, after their receipts were replaced or withdrawn. */
export async function adjustRefunds(transaction: Db, receiptIds: readonly string[], now: number): Promise<void> {
  const refunds = await refundsOf(transaction, receiptIds)
  for (const [reference, tenant] of new Map(refunds.map((row) => [row.reference as string, row.name]))) {
    const earlier = refunds.filter((row) => row.reference === reference).map(({ amount }) => amount)
    const receipts = transaction.selectFrom('cachemeter_receipts').select('cost')
    const receipt = await receipts.where('id', '=', reference).executeTakeFirst()
    const amount = subtractAmounts(receipt?.cost ?? '0', sumAmounts(earlier.join()))
    if (amount === '0') continue
    const id = idOf('refund', reference, earlier.length)
    const note = `The refunded receipt was ${receipt ? 'replaced' : 'withdrawn'}.`
    const entry = { id, time: now, tenant, kind: 'refund', amount, reference, note } as const
    await append(transaction, await nextRevision(transaction), entry, 'ledger')
  }
}

/** Newest first. A limit of `Infinity` gives them all. */
export async function listEntries(db: Db, tenant: string, query: EntryQuery & UsageFilter): Promise<AccountEntry[]> {
  const { limit = DEFAULT_PAGE, after, reference } = query
  const [from, to] = periodOf(query)
  const own = db.selectFrom('cachemeter_entries').selectAll().where('tenant', '=', indexed(tenant))
  let page = own.where('time', '>=', from).where('time', '<', to).orderBy('time', 'desc').orderBy('revision', 'desc')
  if (limit !== Infinity) page = page.limit(checkPageSize(limit))
  if (reference !== undefined) page = page.where('reference', '=', indexed(reference))
  if (after !== undefined) {
    const last = await own.where('id', '=', indexed(after)).executeTakeFirst()
    if (!last) throw invalidField('after', 'must be the id of an entry')
    page = page.where((row) => row(row.refTuple('time', 'revision'), '<', row.tuple(last.time, last.revision)))
  }
  return (await page.execute()).map(entryOf)
}

/** What each prepaid tenant has been given, by its name as receipts hold it. */
export async function creditedTo(
  database: Database,
  db: Db,
  tenants: readonly string[],
  before: number = Number.MAX_SAFE_INTEGER,
): Promise<Map<string, Amount>> {
  const listed = database.rowsFrom(JSON.stringify(tenants.map((name) => [indexed(name)])), { tenant: 'text' })
  const { rows } = await sql<{ tenant: string; amounts: string }>`
    select tenant, ${database.amounts('amount')} as amounts from cachemeter_entries join cachemeter_tenants using (tenant)
    where tenant in (${listed}) and time >= prepaid_from and time < ${before} group by tenant`.execute(db)
  return new Map(rows.map(({ tenant, amounts }) => [tenant, sumAmounts(amounts)]))
}

/** Null for a tenant that had no credit before `to`. */
export async function prepaidBalance(database: Database, tenant: string, to?: number): Promise<Amount | null> {
  const [credited] = (await creditedTo(database, database.reports, [tenant], to)).values()
  if (credited === undefined) return null
  const spent = combineTotals(await totalsBy(database, [], { tenant, to }, { among: PREPAID }))
  return subtractAmounts(credited, spent.cost.total)
}

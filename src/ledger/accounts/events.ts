// What webhooks send: the receipts themselves, and a table of all other events. Each is read by a cursor.
import { type SqlBool, sql } from 'kysely'
import { subtractAmounts } from '../../billing/money.ts'
import type { Clock } from '../../clock.ts'
import type { Database, Db } from '../database/database.ts'
import type { ReceiptRow } from '../database/tables.ts'
import { decodeReceipt, indexed } from '../receipts/rows.ts'
import type { EventType, LedgerEntry } from '../types.ts'

export interface LedgerEvent {
  /** It never changes, however often the event is sent. */
  readonly id: string
  readonly type: EventType
  readonly tenant: string
  readonly time: number
  readonly data: object
}

/** How far a webhook has been served. It is sent nothing of the receipts up to `first_receipt`. */
export interface Cursor {
  readonly first_receipt: number
  readonly last_receipt: number
  readonly last_event: number
}

/** The node that sends a webhook. */
interface Sender {
  readonly id: string
  readonly database: Database
  readonly clock: Clock
}

const BATCH = 200
/** How often a sender notes that its webhook is still in use. */
const SERVED_MS = 3_600_000

/** A call can have a recovered receipt, then one that came further, and then its final one. */
function receiptEvent(data: LedgerEntry): LedgerEvent {
  const { id, tenant, time, status, tokens } = data
  return { id: status === 'recovered' ? `${id}-recovered-${tokens.billed}` : id, type: 'receipt', tenant, time, data }
}

/** The receipt with every count and amount negated. */
function correctionOf(receipt: LedgerEntry): LedgerEvent {
  const negated = (value: unknown): unknown => {
    if (typeof value === 'number') return 0 - value
    if (typeof value === 'string') return subtractAmounts('0', value)
    return value && Object.fromEntries(Object.entries(value).map(([name, part]) => [name, negated(part)]))
  }
  const { id, time, tenant, keyId, model, endpoint, status, labels, rates, tokens, cost } = receipt
  const corrects = receiptEvent(receipt).id
  const same = { id, time, tenant, keyId, model, endpoint, status, labels, rates }
  const data = { ...same, tokens: negated(tokens), cost: negated(cost), corrects }
  return { id: `${corrects}-correction`, type: 'receipt', tenant, time, data }
}

/** The transaction must have taken `nextRevision`, so that events appear in the order of their numbers. */
export async function recordEvents(
  transaction: Db,
  events: readonly (LedgerEvent & { receiptSeq?: number })[],
): Promise<void> {
  const rows = events.map(({ tenant, data, receiptSeq = null, id, type, time }) => {
    return { id: indexed(id), type, time, tenant: indexed(tenant), data: JSON.stringify(data), receipt_seq: receiptSeq }
  })
  if (rows.length === 0) return
  await transaction
    .insertInto('cachemeter_events')
    .values(rows)
    .onConflict((known) => known.doNothing())
    .execute()
}

/** A removed receipt is kept as an event. So it is sent in its place whether or not a cursor had passed it, and then undone. */
export function recordRemoved(transaction: Db, rows: readonly (ReceiptRow & { seq: number })[]): Promise<void> {
  const events = rows.map((row) => ({ ...receiptEvent(decodeReceipt(row)), receiptSeq: row.seq }))
  return recordEvents(
    transaction,
    events.map((event) => ({ ...event, id: `${event.id} ${event.receiptSeq}` })),
  )
}

/** A cursor at the ledger's end. */
export async function latestCursor(database: Database): Promise<Cursor> {
  const { rows } = await sql<{ event: number | null; removed: number | null }>`
    select (select max(seq) from cachemeter_events) as event,
      (select max(receipt_seq) from cachemeter_events where receipt_seq is not null) as removed`.execute(database.db)
  const receipt = Math.max(rows[0]?.removed ?? 0, await database.settledSeq())
  return { first_receipt: receipt, last_receipt: receipt, last_event: rows[0]?.event ?? 0 }
}

/** The receipts after a cursor, then the other events, and the cursor behind both. `more` says that there are more. */
export async function eventsAfter(
  database: Database,
  cursor: Cursor,
): Promise<{ receipts: LedgerEvent[]; others: LedgerEvent[]; next: Cursor; more: boolean }> {
  const end = await latestCursor(database)
  const from = cursor.last_receipt
  const receipts = database.reports.selectFrom('cachemeter_receipts').selectAll().orderBy('seq').limit(BATCH)
  const events = database.reports.selectFrom('cachemeter_events').selectAll().orderBy('seq')
  const held = await receipts.where('seq', '>', from).where('seq', '<=', end.last_receipt).execute()
  const to = held[BATCH - 1]?.seq ?? Math.max(from, end.last_receipt)
  // Read second, so that a receipt that is removed meanwhile is found twice rather than never.
  const removed = await events.where('receipt_seq', '>', from).where('receipt_seq', '<=', to).execute()
  const later = await events.where('seq', '>', cursor.last_event).limit(BATCH).execute()
  const early = later.findIndex((row) => (row.receipt_seq ?? 0) > to)
  const due = early < 0 ? later : later.slice(0, early)
  return {
    receipts: [...held.map(decodeReceipt), ...removed.map(({ data }) => JSON.parse(data))].map(receiptEvent),
    others: due.flatMap(({ id, type, time, receipt_seq: receiptSeq, data: json }) => {
      const data = JSON.parse(json)
      if (receiptSeq === null) return { id, type, time, tenant: data.tenant, data }
      return receiptSeq > cursor.first_receipt ? correctionOf(data) : []
    }),
    next: { first_receipt: cursor.first_receipt, last_receipt: to, last_event: due.at(-1)?.seq ?? cursor.last_event },
    more: held.length === BATCH || due.length === BATCH,
  }
}

/** A webhook's cursor, unless another node that lives is sending it. A new one starts at the ledger's end. */
export async function claimCursor({ database, id: node, clock }: Sender, id: string): Promise<Cursor | undefined> {
  const { db } = database
  const now = clock.now()
  const held = await db.selectFrom('cachemeter_webhooks').selectAll().where('id', '=', id).executeTakeFirst()
  if (held?.node === node && now - held.served_at < SERVED_MS) return held
  const row = { ...(held ?? (await latestCursor(database))), id, node, served_at: now }
  const isFree = sql<SqlBool>`cachemeter_webhooks.node not in (select id from cachemeter_nodes where id <> ${node})`
  return db
    .insertInto('cachemeter_webhooks')
    .values(row)
    .onConflict((known) => known.column('id').doUpdateSet({ node, served_at: now }).where(isFree))
    .returningAll()
    .executeTakeFirst()
}

export async function saveCursor({ database, id: node }: Sender, id: string, cursor: Cursor): Promise<void> {
  await database.db
    .updateTable('cachemeter_webhooks')
    .set(cursor)
    .where('id', '=', id)
    .where('node', '=', node)
    .execute()
}

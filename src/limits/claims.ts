// Nodes share each limit through the ledger, and take a part of it at a time so that most calls need no query.
//
// Invariant for a budget: the receipts in the ledger plus all nodes' leases never pass it. A lease covers its node's open
// calls and what it has spent since it last asked, and it grows only here, under one lock.
import { sql } from 'kysely'
import { type Amount, decimalsOf, formatUnits, toUnits } from '../billing/money.ts'
import { creditedTo, PREPAID } from '../ledger/accounts/entries.ts'
import type { Columns, Database, Db } from '../ledger/database/database.ts'
import type { LedgerNode } from '../ledger/receipts/node.ts'
import { indexed } from '../ledger/receipts/rows.ts'
import { totalsBy } from '../ledger/reports/totals.ts'

/** The receipts that count toward a budget. */
export interface BudgetScope {
  readonly tenant: string
  readonly keyId?: string | undefined
  readonly from: number
  readonly to: number
  /** Set for a prepaid balance, whose limit is what the ledger says that the tenant has been given. */
  readonly prepaid?: boolean
}

/** What a node asks of one limit. Money is in the units of `moneyUnits`. */
export interface Claim {
  readonly quota: string
  readonly terms: 'rate' | 'slots' | BudgetScope
  readonly limit: bigint
  /** What the node's open calls hold, and what it gives back to a rate, which is negative for a debt. */
  readonly held: bigint
  readonly returned: bigint
  /** What its waiting calls need together, and the least that is of use to any. */
  readonly wanted: bigint
  readonly least: bigint
}

export interface Grant {
  readonly granted: bigint
  /** The part of that which no call has asked for yet. */
  readonly ahead: bigint
  /** What no node has, after this grant. */
  readonly free: bigint
  /** What the receipts leave of the limit. */
  readonly unspent: bigint
}

export const MINUTE_MS = 60_000n
/** A node takes at most this many times what it needs. */
export const MAX_AHEAD = 4096n
const MONEY_DECIMALS = 40
const POWERS_OF_TEN = Array.from({ length: MONEY_DECIMALS + 1 }, (_, power) => 10n ** BigInt(power))
const LEASE_COLUMNS: Columns = { quota: 'text', node: 'text', amount: 'text' }
const BUCKET_COLUMNS: Columns = { quota: 'text', level: 'text', time: 'integer' }

/** Dollars as a whole number. Digits beyond the scale round up. */
export function moneyUnits(amount: Amount): bigint {
  const beyond = decimalsOf(amount) - MONEY_DECIMALS
  if (beyond > 0) return toUnits(amount.slice(0, -beyond), MONEY_DECIMALS) + 1n
  // Reading the zeros from text would cost each call several times as much.
  return BigInt(amount.replace('.', '')) * (POWERS_OF_TEN[-beyond] as bigint)
}

export const moneyOf = (units: bigint): Amount => formatUnits(units, MONEY_DECIMALS)
export const lesser = (a: bigint, b: bigint): bigint => (a < b ? a : b)

/** What a claim gets of `free`. A node takes ahead only a small share, so that the others are not refused for it. */
function grantOf({ wanted, least }: Claim, free: bigint, nodes: number, unspent: bigint): Grant {
  if (wanted === 0n || free < least) return { granted: 0n, ahead: 0n, free, unspent }
  const needed = lesser(wanted, free)
  const ahead = lesser((free - needed) / (16n * BigInt(nodes)), MAX_AHEAD * wanted)
  return { granted: needed + ahead, ahead, free: free - needed - ahead, unspent }
}

/** Answers a node's claims, within a transaction that holds the lock on leases. It takes a few queries however many. */
export async function settleClaims(node: LedgerNode, transaction: Db, claims: readonly Claim[]): Promise<Grant[]> {
  const { database } = node
  const now = node.clock.now()
  const quotas = database.rowsFrom(JSON.stringify(claims.map(({ quota }) => [quota])), { quota: 'text' })
  const { rows } = await sql<{ quota: string; amount: string; time: number }>`
    select quota, amount, 0 as time from cachemeter_leases
    where quota in (${quotas}) and node <> ${node.id} and (expires is null or expires > ${now})
    union all select quota, level, time from cachemeter_buckets where quota in (${quotas})`.execute(transaction)
  const stored = new Map<string, { amount: bigint; time: number }>()
  for (const { quota, amount, time } of rows) {
    stored.set(quota, { amount: BigInt(amount) + (stored.get(quota)?.amount ?? 0n), time })
  }
  const spent = await spentOn(database, transaction, claims)
  // Read second: a withdrawn receipt takes its refund with it, and must not be seen gone while the refund is not.
  const credited = await creditedOn(database, transaction, claims)

  const leases: unknown[] = []
  const buckets: unknown[] = []
  const grants = claims.map((claim) => {
    const { quota, terms, limit, held } = claim
    const row = stored.get(quota)
    if (terms === 'rate') {
      // A level is kept times the milliseconds of a minute, so that no refill is rounded away.
      const time = Math.max(now, row?.time ?? 0)
      const full = limit * MINUTE_MS
      const refilled = row ? lesser(row.amount + BigInt(time - row.time) * limit, full) : full
      const level = lesser(refilled + claim.returned * MINUTE_MS, full)
      const grant = grantOf(claim, level / MINUTE_MS, node.living, limit)
      buckets.push([quota, String(level - grant.granted * MINUTE_MS), time])
      return grant
    }
    const unspent = (credited.get(quota) ?? limit) - (spent.get(quota) ?? 0n)
    const grant = grantOf(claim, unspent - (row?.amount ?? 0n) - held, node.living, unspent)
    if (held + grant.granted > 0n) leases.push([quota, node.id, String(held + grant.granted)])
    return grant
  })

  if (buckets.length < claims.length) {
    await sql`delete from cachemeter_leases where quota in (${quotas}) and node = ${node.id}`.execute(transaction)
  }
  if (leases.length > 0) {
    const rows = database.rowsFrom(JSON.stringify(leases), LEASE_COLUMNS)
    await sql`insert into cachemeter_leases (quota, node, amount) ${rows}`.execute(transaction)
  }
  if (buckets.length > 0) {
    await sql`
      insert into cachemeter_buckets (quota, level, time) ${database.rowsFrom(JSON.stringify(buckets), BUCKET_COLUMNS)}
      on conflict (quota) do update set level = excluded.level, time = excluded.time`.execute(transaction)
  }
  return grants
}

type Quota = Pick<Claim, 'quota' | 'terms'>

/** The limits of prepaid balances, by quota. */
async function creditedOn(database: Database, db: Db, claims: readonly Quota[]): Promise<Map<string, bigint>> {
  const prepaid = claims.flatMap(({ quota, terms }) =>
    typeof terms !== 'string' && terms.prepaid ? { quota, ...terms } : [],
  )
  if (prepaid.length === 0) return new Map()
  const given = await creditedTo(
    database,
    db,
    prepaid.map(({ tenant }) => tenant),
  )
  return new Map(prepaid.map(({ quota, tenant }) => [quota, moneyUnits(given.get(indexed(tenant)) ?? '0')]))
}

/** What the receipts come to, by quota. All tenants with one period share a query, and so do all keys. */
export async function spentOn(database: Database, db: Db, claims: readonly Quota[]): Promise<Map<string, bigint>> {
  const alike = new Map<string, { spending: BudgetScope; quotas: Map<string, string> }>()
  const ownerOf = (tenant: string, keyId: string | null | undefined): string => JSON.stringify([tenant, keyId ?? ''])
  for (const { quota, terms: spending } of claims) {
    if (typeof spending === 'string') continue
    const name = `${spending.from} ${spending.to} ${spending.keyId === undefined} ${spending.prepaid}`
    const quotas = alike.get(name)?.quotas ?? new Map<string, string>()
    alike.set(name, {
      spending,
      quotas: quotas.set(ownerOf(indexed(spending.tenant), indexed(spending.keyId ?? '')), quota),
    })
  }
  const spent = new Map<string, bigint>()
  for (const { spending, quotas } of alike.values()) {
    const owners = (columns: Columns) => database.rowsFrom(`[${[...quotas.keys()]}]`, columns)
    const byKey = spending.keyId !== undefined
    const ofKeys = byKey ? sql`and (tenant, key_id) in (${owners({ tenant: 'text', key_id: 'text' })})` : sql``
    const among = sql`tenant in (${owners({ tenant: 'text' })}) ${ofKeys} and ${spending.prepaid ? PREPAID : sql`true`}`
    const period = { from: spending.from, to: spending.to }
    for (const group of await totalsBy(database, byKey ? ['tenant', 'keyId'] : ['tenant'], period, { db, among })) {
      spent.set(quotas.get(ownerOf(group.tenant, group.keyId)) as string, moneyUnits(group.cost.total))
    }
  }
  return spent
}

// Nodes share each limit through the ledger, and take a part of it at a time so that most calls need no query.
//
// Invariant for a budget: the receipts in the ledger plus all nodes' leases never pass it. A lease covers its node's open
// calls and what it has spent since it last asked, and it grows only here, under one lock.
import { sql } from 'kysely'
import { type Amount, decimalsOf, formatUnits, toUnits } from '../billing/money.ts'
import type { Columns, Database, Db } from './database.ts'
import { totalsBy } from './totals.ts'
import type { UsageFilter } from './types.ts'

export type QuotaKind = 'spend' | 'concurrency' | 'requests' | 'tokens'

/** What a node asks of one limit. Money is in the units of `moneyUnits`. */
export interface Claim {
  readonly quota: string
  readonly kind: QuotaKind
  readonly limit: bigint
  /** The receipts that count toward a budget. */
  readonly spentBy: UsageFilter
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
  /** What the receipts leave of a budget. Undefined unless some of it was wanted. */
  readonly unspent: bigint | undefined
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
export const isRate = (kind: QuotaKind): boolean => kind === 'requests' || kind === 'tokens'
export const lesser = (a: bigint, b: bigint): bigint => (a < b ? a : b)

/** What a claim gets of `free`. A node takes ahead only a small share, so that the others are not refused for it. */
export function grantOf({ kind, wanted, least }: Claim, free: bigint, nodes: number, unspent?: bigint): Grant {
  if (wanted === 0n || free < least) return { granted: 0n, ahead: 0n, free, unspent }
  const needed = lesser(wanted, free)
  const shares = nodes === 1 && !isRate(kind) ? 2n : 16n * BigInt(nodes)
  const ahead = lesser((free - needed) / shares, MAX_AHEAD * wanted)
  return { granted: needed + ahead, ahead, free: free - needed - ahead, unspent }
}

/** Answers a node's claims, within a transaction that holds the lock on leases. */
export async function settleClaims(
  database: Database,
  transaction: Db,
  node: { readonly id: string; readonly living: number },
  claims: readonly Claim[],
): Promise<Grant[]> {
  const quotas = database.rowsFrom(JSON.stringify(claims.map(({ quota }) => [quota])), { quota: 'text' })
  const { rows } = await sql<{ quota: string; amount: string; time: number }>`
    select quota, amount, 0 as time from cachemeter_leases where node <> ${node.id} and quota in (${quotas}) union all
    select quota, level, time from cachemeter_buckets where quota in (${quotas})`.execute(transaction)
  const stored = new Map<string, { amount: bigint; time: number }>()
  for (const { quota, amount, time } of rows) {
    stored.set(quota, { amount: BigInt(amount) + (stored.get(quota)?.amount ?? 0n), time })
  }

  const now = Date.now()
  const grants: Grant[] = []
  const leases: unknown[] = []
  const buckets: unknown[] = []
  for (const claim of claims) {
    const { quota, kind, limit, held, wanted } = claim
    const row = stored.get(quota)
    if (isRate(kind)) {
      // A level is kept times the milliseconds of a minute, so that no refill is rounded away.
      const time = Math.max(now, row?.time ?? 0)
      const refilled = row ? row.amount + BigInt(time - row.time) * limit : limit * MINUTE_MS
      const full = limit * MINUTE_MS
      const level = lesser(lesser(refilled, full) + claim.returned * MINUTE_MS, full)
      const grant = grantOf(claim, level / MINUTE_MS, node.living)
      buckets.push([quota, String(level - grant.granted * MINUTE_MS), time])
      grants.push(grant)
    } else {
      const totals = kind === 'spend' && wanted > 0n && (await totalsBy(database, [], claim.spentBy, transaction))
      const unspent = totals ? limit - moneyUnits(totals[0]?.cost.total ?? '0') : undefined
      const grant = grantOf(claim, (unspent ?? limit) - (row?.amount ?? 0n) - held, node.living, unspent)
      leases.push([quota, node.id, String(held + grant.granted)])
      grants.push(grant)
    }
  }

  if (leases.length > 0) {
    await sql`
      insert into cachemeter_leases (quota, node, amount) ${database.rowsFrom(JSON.stringify(leases), LEASE_COLUMNS)}
      on conflict (quota, node) do update set amount = excluded.amount`.execute(transaction)
  }
  if (buckets.length > 0) {
    await sql`
      insert into cachemeter_buckets (quota, level, time) ${database.rowsFrom(JSON.stringify(buckets), BUCKET_COLUMNS)}
      on conflict (quota) do update set level = excluded.level, time = excluded.time`.execute(transaction)
  }
  return grants
}

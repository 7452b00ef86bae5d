import { hash } from 'node:crypto'
import type { CachedFrom } from '../../billing/counts.ts'
import { type Amount, decimalsOf, formatUnits, subtractAmounts, toUnits } from '../../billing/money.ts'
import type { Rates } from '../../billing/rates.ts'
import { type CallEndpoint, isRawEndpoint } from '../../billing/receipt.ts'
import { CachemeterError } from '../../errors.ts'
import { writeUsage } from '../../protocols/usage/write.ts'
import { RECEIPT_COLUMNS, type ReceiptRow } from '../database/tables.ts'
import type { LedgerEntry, StoredReceipt } from '../types.ts'
import { encodeLabels, encodeRates } from './dimensions.ts'
import { decodeMiss, encodeMiss } from './misses.ts'

/** What no query filters or sums. By position, which is a quarter of the size: add to the end only. */
type ReceiptDetails = [
  endpoint: CallEndpoint,
  labels: Record<string, string>,
  promptTokens: number,
  matchedTokens: number,
  cacheWriteByTtl: Record<string, number>,
  predicted: [cacheRead: number, cacheWrite: number],
  reported: [input: number | null, cacheRead: number | null, cacheWrite: number | null],
  estimated: number,
  degraded: number,
  rates: [input: Amount, cachedInput: Amount | null, cacheWrite: Rates['cacheWrite'], output: Amount] | null,
  cost: [input: Amount, cacheRead: Amount, cacheWrite: Amount, output: Amount] | null,
  /** The fields that their columns cannot hold as they are. */
  originals: Pick<LedgerEntry, 'id' | 'time' | 'tenant' | 'keyId' | 'model'> | null,
  /** Absent from receipts that were stored before it was kept. */
  cachedFrom?: CachedFrom,
  /** Left out where the receipt has none of them. */
  rare?: Pick<StoredReceipt, 'servedModel' | 'notes'> & {
    other?: Amount
    sent?: [replica: string, queueMs?: number, firstTokenMs?: number]
  },
]

const MAX_INDEXED = 200
const UNSTORABLE = /[\0\ufffd\p{Cs}]/gu
const AMOUNT = /^\d+(\.\d+)?$/
const MILLION_DECIMALS = 6

/**
 * A name as its column holds it. PostgreSQL refuses NUL, half a surrogate pair and a long index entry, and callers choose
 * model names, so such a name becomes its start and a digest. U+FFFD marks those, and is in no name that is kept as it is.
 */
export function indexed(name: string): string {
  if (name.length <= MAX_INDEXED && name.search(UNSTORABLE) < 0) return name
  const start = name.slice(0, MAX_INDEXED / 2).replace(UNSTORABLE, '?')
  return `${start}\ufffd${hash('sha256', JSON.stringify(name), 'base64url')}`
}

/** A JSON array in the order of `RECEIPT_COLUMNS`. What would fail a whole group of receipts is refused here. */
export function encodeReceipt(receipt: StoredReceipt, keyId: string | null): string {
  const { id, time, tenant, model, tokens, predicted, reported, rates, cost } = receipt
  const unconfirmed = Math.max(0, tokens.cacheRead - (reported.cacheRead ?? tokens.cacheRead))
  const counts = [tokens.input, tokens.cacheRead, tokens.cacheWrite, tokens.output, tokens.reasoning, tokens.billed]
  const wholeTime = Math.floor(time)
  const wellFormed =
    counts.every(isCount) &&
    isCount(wholeTime) &&
    isCount(unconfirmed) &&
    (!cost || (AMOUNT.test(cost.total) && AMOUNT.test(cost.withoutCache)))
  if (!wellFormed) throw new CachemeterError('invalid_usage', `receipt ${id} has a malformed time, count or amount`)

  const names = [indexed(id), indexed(tenant), indexed(keyId ?? ''), indexed(model)]
  const intact = names[0] === id && names[1] === tenant && (names[2] || null) === keyId && names[3] === model
  const details: ReceiptDetails = [
    receipt.endpoint,
    receipt.labels,
    receipt.promptTokens,
    receipt.matchedTokens,
    tokens.cacheWriteByTtl,
    [predicted.cacheRead, predicted.cacheWrite],
    [reported.input, reported.cacheRead, reported.cacheWrite],
    Number(receipt.estimated),
    Number(receipt.degraded),
    rates && [rates.input, rates.cachedInput, rates.cacheWrite, rates.output],
    cost && [cost.input, cost.cacheRead, cost.cacheWrite, cost.output],
    intact && wholeTime === time ? null : { id, time, tenant, keyId, model },
    receipt.cachedFrom,
  ]
  const { servedModel, notes, replica } = receipt
  const sent: NonNullable<ReceiptDetails[13]>['sent'] = replica
    ? [replica, receipt.queueMs, receipt.firstTokenMs]
    : undefined
  if (sent ?? servedModel ?? notes ?? cost?.other) details.push({ servedModel, notes, other: cost?.other, sent })
  return JSON.stringify([
    names[0],
    wholeTime,
    names[1],
    names[2],
    names[3],
    indexed(receipt.missReason),
    ...counts,
    unconfirmed,
    cost?.total ?? null,
    cost?.withoutCache ?? null,
    unconfirmed > 0 && rates ? discountOn(unconfirmed, rates) : null,
    JSON.stringify(details),
    ...encodeMiss(receipt),
    receipt.status ?? '',
    null,
    encodeRates(receipt),
    encodeLabels(receipt.labels, indexed),
  ])
}

/** What `encodeReceipt` gives, parsed. A row of an earlier release ends sooner. */
export type EncodedRow = unknown[]

const COLUMN_NAMES = Object.keys(RECEIPT_COLUMNS)

export function fieldOf(row: EncodedRow, column: keyof ReceiptRow): unknown {
  return row[COLUMN_NAMES.indexOf(column)]
}

export function asRecovered(row: EncodedRow): EncodedRow {
  row[COLUMN_NAMES.indexOf('status')] = 'recovered'
  return row
}

function isCount(value: number): boolean {
  return Number.isSafeInteger(value) && value >= 0
}

function discountOn(tokens: number, { input, cachedInput }: Rates): Amount {
  const cached = cachedInput ?? input
  const scale = Math.max(decimalsOf(input), decimalsOf(cached))
  const units = BigInt(tokens) * (toUnits(input, scale) - toUnits(cached, scale))
  const size = formatUnits(units < 0n ? -units : units, scale + MILLION_DECIMALS)
  return units < 0n ? subtractAmounts('0', size) : size
}

export function decodeReceipt(row: ReceiptRow): LedgerEntry {
  const [endpoint, labels, promptTokens, matchedTokens, cacheWriteByTtl, ...rest] = JSON.parse(
    row.details,
  ) as ReceiptDetails
  const [predicted, reported, estimated, degraded, rates, cost, originals, cachedFrom, { other, sent, ...rare } = {}] =
    rest
  const { input, cache_read: cacheRead, cache_write: cacheWrite, output, reasoning, billed } = row
  const tokens = { input, cacheRead, cacheWrite, cacheWriteByTtl, output, reasoning, billed }
  return {
    id: row.id,
    time: row.time,
    tenant: row.tenant,
    keyId: row.key_id || null,
    model: row.model,
    endpoint,
    status: row.status || null,
    labels,
    promptTokens,
    matchedTokens,
    tokens,
    predicted: { cacheRead: predicted[0], cacheWrite: predicted[1] },
    reported: { input: reported[0], cacheRead: reported[1], cacheWrite: reported[2] },
    ...(cachedFrom && { cachedFrom }),
    estimated: estimated === 1,
    degraded: degraded === 1,
    missReason: row.miss_reason,
    ...decodeMiss(row),
    rates: rates && { input: rates[0], cachedInput: rates[1], cacheWrite: rates[2], output: rates[3] },
    cost: cost && {
      total: row.cost as Amount,
      withoutCache: row.without_cache as Amount,
      input: cost[0],
      cacheRead: cost[1],
      cacheWrite: cost[2],
      output: cost[3],
      ...(other !== undefined && { other }),
    },
    usage: writeUsage(isRawEndpoint(endpoint) ? 'chat' : endpoint, tokens),
    ...rare,
    ...(sent && { replica: sent[0], queueMs: sent[1], firstTokenMs: sent[2] }),
    ...originals,
  }
}

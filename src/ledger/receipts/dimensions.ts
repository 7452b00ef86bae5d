// The columns by which totals keep what statements and labels need, once retention has deleted the receipts.
import type { Amount } from '../../billing/money.ts'
import type { Rates } from '../../billing/rates.ts'
import type { StoredReceipt } from '../types.ts'

/**
 * A receipt's rates. Totals have one count of written tokens, so where a call wrote at several rates, `otherWrites` holds
 * the tokens of all but the first.
 */
export type BilledRates = [
  input: Amount,
  cachedInput: Amount,
  output: Amount,
  write?: Amount,
  ...otherWrites: [rate: Amount, tokens: number][],
]

/** These two are in an index, whose entries PostgreSQL bounds. */
const MAX_RATES_LENGTH = 300
export const MAX_LABELS_BYTES = 1024

const withoutWrites = new WeakMap<Rates, string>()

/** `BilledRates` as JSON. Empty without a price, as it is for a receipt from before schema 5. */
export function encodeRates({ rates, tokens }: Pick<StoredReceipt, 'rates' | 'tokens'>): string {
  if (!rates) return ''
  const known = tokens.cacheWrite === 0 && withoutWrites.get(rates)
  if (known) return known
  const billed: BilledRates = [rates.input, rates.cachedInput ?? rates.input, rates.output]
  let unlisted = tokens.cacheWrite
  const writes = Object.entries(rates.cacheWrite).map(([ttl, rate]): [Amount, number] => {
    unlisted -= tokens.cacheWriteByTtl[ttl] ?? 0
    return [rate, tokens.cacheWriteByTtl[ttl] ?? 0]
  })
  const [first, ...others] = [...writes, [rates.input, unlisted] as [Amount, number]].filter(([, count]) => count > 0)
  const json = JSON.stringify(first ? [...billed, first[0], ...others] : billed)
  if (json.length > MAX_RATES_LENGTH) return ''
  if (tokens.cacheWrite === 0) withoutWrites.set(rates, json)
  return json
}

/** A JSON object of the labels that fit, in the order of their names. Empty for none. */
export function encodeLabels(labels: Readonly<Record<string, string>>, storable: (text: string) => string): string {
  let members = ''
  for (const name of Object.keys(labels).sort()) {
    const longer = `${members},${JSON.stringify(storable(name))}:${JSON.stringify(storable(labels[name] as string))}`
    if (Buffer.byteLength(longer) < MAX_LABELS_BYTES) members = longer
  }
  return members && `{${members.slice(1)}}`
}

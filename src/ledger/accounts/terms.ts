import Big from 'big.js'
import * as v from 'valibot'
import { isObject } from '../../json/values.ts'
import { datedPricesSchema } from '../../meter/schema.ts'
import { checkField, invalidField } from '../keys/limits.ts'
import { parseTimeZone } from '../reports/periods.ts'
import type { TenantChanges, TenantTerms } from '../types.ts'

export const NO_TERMS: TenantTerms = { discount: null, prices: null, timeZone: null, weight: null }
export const TERM_NAMES = Object.keys(NO_TERMS) as (keyof TenantTerms)[]

const MAX_PRICES = 1000
const MAX_MODEL_NAME = 512
const WEIGHT = 'must be a number from 0.01 to 1000'
const weightSchema = v.pipe(v.number(WEIGHT), v.minValue(0.01, WEIGHT), v.maxValue(1000, WEIGHT))

/** `terms` with what `changes` names, once all of that has been checked. Prices change model by model. */
export function withTerms(terms: TenantTerms, { discount, prices, timeZone, weight }: TenantChanges): TenantTerms {
  if (weight != null) checkField(weightSchema, weight, ['weight'])
  return {
    discount: discount === undefined ? terms.discount : parseDiscount(discount),
    prices: prices === undefined ? terms.prices : mergePrices(terms.prices, prices),
    timeZone: timeZone === undefined ? terms.timeZone : timeZone === null ? null : parseTimeZone('timeZone', timeZone),
    weight: weight === undefined ? terms.weight : weight,
  }
}

function parseDiscount(sent: unknown): string | null {
  if (sent === null) return null
  const text = typeof sent === 'string' || typeof sent === 'number' ? String(sent) : ''
  if (/^(0(\.\d{1,6})?|1(\.0{1,6})?)$/.test(text)) return Number(text) === 0 ? null : new Big(text).toFixed()
  throw invalidField('discount', 'must be a share from 0 to 1 with at most 6 decimals, such as "0.15" for 15% off')
}

function mergePrices(held: TenantTerms['prices'], sent: TenantChanges['prices']): TenantTerms['prices'] {
  if (sent === null) return null
  if (!isObject(sent)) throw invalidField('prices', 'must be an object of prices by model')
  for (const [model, price] of Object.entries(sent)) {
    if (model === '' || model.length > MAX_MODEL_NAME) throw invalidField('prices', 'must have models as its keys')
    if (price !== null) checkField(datedPricesSchema, price, ['prices', model])
  }
  const merged = Object.entries({ ...held, ...sent }).filter(([, price]) => price !== null)
  if (merged.length > MAX_PRICES) throw invalidField('prices', `must hold at most ${MAX_PRICES} models`)
  return merged.length > 0 ? (Object.fromEntries(merged) as TenantTerms['prices']) : null
}

/** Such as `15% off; Europe/Berlin`. */
export function describeTerms({ discount, prices, timeZone, weight }: Partial<TenantTerms>): string {
  const parts = [
    discount && `${percentOf(discount)}% off`,
    prices && `own prices for ${Object.keys(prices).join(', ')}`,
    timeZone,
    weight && `weight ${weight}`,
  ]
  return parts.filter(Boolean).join('; ')
}

export const percentOf = (share: string): string => new Big(share).times(100).toFixed()

/** The terms that someone typed. A discount may be a percentage, and an empty text or `none` removes a term. */
export function typedTerms(typed: Partial<Record<'discount' | 'timeZone' | 'weight', string>>): TenantChanges {
  const read = <T>(text: string | undefined, parse: (text: string) => T): T | null | undefined =>
    text === undefined ? undefined : /^(none)?$/.test(text.trim()) ? null : parse(text.trim())
  const share = (text: string): string =>
    text.replace(/^(\d+(?:\.\d+)?) ?%$/, (_, percent) => new Big(percent).div(100).toFixed())
  return {
    discount: read(typed.discount, share),
    timeZone: read(typed.timeZone, String),
    weight: read(typed.weight, Number),
  }
}

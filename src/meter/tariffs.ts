// Which rates a call pays: the list price of its date, or its tenant's own terms.
import Big from 'big.js'
import type { DatedPrice, Price } from '../billing/rates.ts'
import { Tariff } from '../billing/tariff.ts'
import type { Policy } from '../cache/policy.ts'
import { findModelKey } from './model-patterns.ts'

/** What a tenant pays in place of the list prices. Keep one object for as long as they hold: it keys a cache. */
export interface CustomerPrices {
  /** The share taken off every list price, such as `'0.15'`. */
  readonly discount: string | null
  /** By a model's name or a pattern. No discount is taken off these. */
  readonly prices: Readonly<Record<string, Price | DatedPrice[]>> | null
}

/** A model's tariffs, earliest first. */
export type PriceList = readonly { readonly from: number; readonly tariff: Tariff }[]

export interface PricedModel {
  readonly name: string
  /** The model that this name is another name for, where it has no price of its own. */
  readonly pricedAs?: string | undefined
  readonly policy: Policy
  readonly priceList: PriceList
}

const customerLists = new WeakMap<CustomerPrices, WeakMap<PricedModel, PriceList>>()

/** The one source of rates for reservations, receipts and `/v1/models`. Before the first date, the first price holds. */
export function tariffOf(model: PricedModel, at: number, customer?: CustomerPrices): Tariff {
  return tariffAt(customer ? listFor(model, customer) : model.priceList, at)
}

export function tariffAt(list: PriceList, at: number): Tariff {
  let index = list.length - 1
  while (index > 0 && (list[index] as PriceList[number]).from > at) index--
  return (list[index] as PriceList[number]).tariff
}

export function priceListOf(price: Price | DatedPrice[] | undefined, policy: Policy): PriceList {
  if (!Array.isArray(price)) return [{ from: 0, tariff: new Tariff(price, policy) }]
  return price
    .map(({ from, ...rates }) => ({ from: from ? Date.parse(from) : 0, tariff: new Tariff(rates, policy) }))
    .sort((a, b) => a.from - b.from)
}

function listFor(model: PricedModel, customer: CustomerPrices): PriceList {
  const lists = customerLists.get(customer) ?? new WeakMap<PricedModel, PriceList>()
  let list = lists.get(model)
  if (list) return list
  const { discount, prices } = customer
  const keys = Object.keys(prices ?? {})
  const key = findModelKey(keys, keys.includes(model.name) ? model.name : (model.pricedAs ?? model.name))
  const own = prices?.[key ?? findModelKey(keys, model.name) ?? '']
  list = own
    ? priceListOf(own, model.policy)
    : model.priceList.map(({ from, tariff }) => ({ from, tariff: discounted(tariff, discount ?? '0', model.policy) }))
  customerLists.set(customer, lists.set(model, list))
  return list
}

/** It comes off the listed rates and is not rounded, so every call costs exactly that share less. */
function discounted(tariff: Tariff, discount: string, policy: Policy): Tariff {
  if (!tariff.rates) return tariff
  const { input, output, cachedInput, cacheWrite } = tariff.rates
  const off = (rate: string): string => new Big(1).minus(discount).times(rate).toFixed()
  const writes = Object.fromEntries(Object.entries(cacheWrite).map(([ttl, rate]) => [ttl, off(rate)]))
  const price = { input: off(input), output: off(output), cachedInput: off(cachedInput ?? input), cacheWrite: writes }
  return new Tariff(price, policy)
}

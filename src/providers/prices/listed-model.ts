import { LRUCache } from 'lru-cache'
import type { Price } from '../../billing/rates.ts'
import type { PricedCall } from '../../billing/tariff.ts'
import type { Policy } from '../../cache/policy.ts'
import { knowsClaudeModel, presetFor } from '../../cache/presets.ts'
import type { OfferedTerms } from '../../meter/options.ts'
import type { Assumption } from '../list-prices.ts'
import { type Listing, PriceEntry, type PricesPackage, presetOf } from './entries.ts'
import { listedPrice } from './listed-price.ts'
import { isSameModel } from './names.ts'

const STANDARD_TIERS = ['auto', 'default', 'standard', 'standard_only', 'on_demand', 'unspecified']
const NO_REGION = ['global', 'not_available', '']
const TOOLS_WITH_FEES = /^(?:web_search(?!_\d{8})|web_search_20\d\d_|file_search|code_|image_gen)/
/** Replies choose some of the notes' words. */
const MAX_NOTES = 32

/** The terms of one model's name, and the price of each call that asks for it. */
export class ListPricedModel {
  readonly terms: OfferedTerms
  readonly #list: PricesPackage
  readonly #model: string
  readonly #url: string | undefined
  readonly #policy: Policy
  readonly #entry: PriceEntry | undefined
  readonly #notes = new Set<string>()
  /** By the host and the model that a reply names. */
  readonly #served = new LRUCache<string, { entry: PriceEntry | undefined }>({ max: 16 })
  /** By a call's `served`, where that and its request cannot change. */
  readonly #resolved = new WeakMap<object, { request: object; entry: PriceEntry | null; tier: string | undefined }>()
  /** By listing and long-context tier. */
  readonly #prices = new WeakMap<Listing, Map<number, Price>>()
  /** By their JSON, so that equal prices are one object. */
  readonly #distinct = new Map<string, Price>()

  constructor(list: PricesPackage, model: string, url: string | undefined) {
    const preset = presetOf(model)
    this.#list = list
    this.#model = model
    this.#url = url
    this.#policy = presetFor(preset, model)
    this.#entry = PriceEntry.find(list, model, url)
    const price = this.#entry && this.#price({ rates: this.#entry.today, factor: '1', hasTier: true }, 0)
    const priceFor = (call: PricedCall): Price | null => this.#priceFor(call)
    this.terms = { cache: preset, cachedFrom: 'upstream', price, priceFor, hosted: price !== undefined }
    this.#describe(price)
  }

  assumption(): Assumption {
    const { preset } = this.#policy
    const price = structuredClone(this.terms.price) ?? null
    return { model: this.#model, preset, pricedAs: this.#entry?.id ?? null, price, notes: [...this.#notes] }
  }

  #describe(price: Price | undefined): void {
    const { preset, minTokens } = this.#policy
    const note = (text: string): unknown => this.#notes.add(text)
    const priced = price
      ? `the list price of ${this.#entry?.id}: $${price.input} input, $${price.cachedInput} cached and $${price.output} output per million tokens`
      : 'no price, since the price list does not have this model'
    note(`The ${preset} preset, and ${priced}.`)
    if (preset === 'automatic')
      note(`No preset has this provider's caching rules, so predicted hits are a rough guide.`)
    if (preset === 'anthropic' && !knowsClaudeModel(this.#model)) {
      note(`This model's minimum cacheable prefix is not known, and is assumed to be ${minTokens} tokens.`)
    }
    if (!this.#entry) return

    const { input_mtok: input, cache_read_mtok: read } = this.#entry.today
    if (read === undefined) note('The list has no cached rate, so a cached token costs as much as any other.')
    const halfDay = this.#policy.stores === 'markers' && this.#policy.lifetimes['12h']
    if (halfDay && this.#entry.today.cache_write_12h_mtok === undefined) {
      note(
        `A 12h cache write is assumed to cost ${halfDay.writeMultiple} times the input rate, as in LiteLLM's price list.`,
      )
    }
    if (typeof input === 'object') {
      const starts = input.tiers.map(({ start }) => start.toLocaleString('en-US')).join(' and ')
      note(`A prompt of over ${starts} tokens is priced at the long-context rates.`)
    }
    if (Array.isArray(this.#entry.model.prices)) {
      note('Its price depends on the date or the hour, so each call is priced at its own time.')
    }
  }

  #priceFor(call: PricedCall): Price | null {
    const { at, input, served = {} } = call
    // A log asks about millions of calls that differ only in time and size, and wants no notes until it adds them up.
    const known = call.note ? undefined : this.#resolved.get(served)
    if (known?.request === call.request) return known.entry && this.#price(known.entry.listing(at, known.tier), input)
    const assume = (sentence: string): unknown => this.#notes.size < MAX_NOTES && this.#notes.add(sentence)
    const leaveOut = (sentence: string): void => {
      assume(sentence)
      call.note?.(sentence)
    }
    const { model = this.#model, host = this.#url } = served
    const entry = this.#entryFor(model, host)
    if (!entry) {
      if (!isSameModel(model, this.#model))
        leaveOut(`The price list lacks ${model}, which served the call, so it has no price.`)
      this.#remember(call, null, undefined)
      return null
    }
    if (entry.id !== this.#entry?.id) assume(`A call that ${entry.id} served is priced at its rates.`)

    const { request } = call
    const named = served.tier ?? request.service_tier
    const tier = typeof named === 'string' && !STANDARD_TIERS.includes(named) ? named.slice(0, 40) : undefined
    const listing = entry.listing(at, tier)
    this.#remember(call, entry, tier)
    if (!listing.hasTier)
      leaveOut(`The list has no rates for the ${tier} tier on that date, so the standard rates are used.`)
    else if (tier) assume(`A call on the ${tier} tier is priced at its rates.`)

    if ((served.speed ?? request.speed) === 'fast')
      leaveOut('Calls in fast mode are priced at the standard rates, which are lower.')
    if (!NO_REGION.includes(String(served.region ?? request.inference_geo ?? ''))) {
      leaveOut('The surcharge for inference_geo is left out.')
    }
    if (Array.isArray(request.tools) && request.tools.some((tool) => TOOLS_WITH_FEES.test(tool?.type))) {
      leaveOut(`Fees for the provider's own tools, such as web search, are left out.`)
    }
    if (listing.rates.requests_kcount !== undefined) leaveOut('The fee for each request is left out.')
    return this.#price(listing, input)
  }

  #remember({ served, request, note }: PricedCall, entry: PriceEntry | null, tier: string | undefined): void {
    if (!note && served && Object.isFrozen(served) && Object.isFrozen(request))
      this.#resolved.set(served, { request, entry, tier })
  }

  #entryFor(model: string, host: string | undefined): PriceEntry | undefined {
    if (model === this.#model && host === this.#url) return this.#entry
    const key = `${host} ${model}`
    const known = this.#served.get(key) ?? { entry: this.#findServed(model, host) }
    this.#served.set(key, known)
    return known.entry
  }

  /** A reply names the model as its maker does, even where a reseller with prices of its own served it. */
  #findServed(model: string, host: string | undefined): PriceEntry | undefined {
    const asked = host === this.#url ? this.#entry : PriceEntry.find(this.#list, this.#model, host)
    const served = PriceEntry.find(this.#list, model, asked?.providerId ?? host)
    if (!asked || !isSameModel(model, this.#model)) return served
    return served?.providerId === asked.providerId && model.startsWith(this.#model) ? served : asked
  }

  #price(listing: Listing, tokens: number): Price {
    const { input_mtok: input } = listing.rates
    const step = typeof input === 'object' ? input.tiers.findLastIndex(({ start }) => tokens > start) : -1
    const bySize = this.#prices.get(listing) ?? new Map<number, Price>()
    const known = bySize.get(step)
    if (known) return known
    const made = listedPrice(listing, tokens, this.#policy)
    const key = JSON.stringify(made)
    const price = this.#distinct.get(key) ?? made
    this.#distinct.set(key, price)
    this.#prices.set(listing, bySize.set(step, price))
    return price
  }
}

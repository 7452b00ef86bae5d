import type { Receipt } from '../../billing/receipt.ts'
import type { Endpoint } from '../../conversation/conversation.ts'
import type { ReportedCounts } from '../../conversation/counts.ts'
import { NOTHING_REPORTED, readUsage } from '../../endpoints/usage.ts'
import type { MeteredCall } from '../../meter/call.ts'
import { CacheMeter } from '../../meter/meter.ts'
import { ANY_MODEL } from '../../meter/models.ts'
import type { ModelOptions } from '../../meter/options.ts'
import { type ListPrices, loadListPrices, presetOf } from '../list-prices.ts'
import type { CallDetails, MeterFetchOptions } from './options.ts'
import type { ReplySummary } from './reply-reader.ts'

export interface SentCall {
  endpoint: Endpoint
  url: string
  tenant: string
  at: number
  request: string
}

const LEAST_METER_BYTES = 1024 * 1024

/** A meter with list prices, made when the first call needs it. Its methods are called one at a time. */
export class CallMeter {
  readonly #options: MeterFetchOptions
  readonly #maxBytes: number
  #opening: Promise<{ meter: CacheMeter; prices: ListPrices }> | undefined
  /** Where the call that is beginning goes. */
  #url: string | undefined

  constructor(options: MeterFetchOptions, maxBytes: number) {
    this.#options = options
    this.#maxBytes = maxBytes
  }

  async #open(): Promise<{ meter: CacheMeter; prices: ListPrices }> {
    const { models = {}, store, maxThreads } = this.#options
    const prices = await loadListPrices()
    // The provider's usage is the bill, for a model with settings of its own too.
    const named = Object.entries(models).map(([name, model]): [string, ModelOptions] => {
      if (name === ANY_MODEL) return [name, model]
      return [name, { ...model, cache: model.cache ?? presetOf(name), cachedFrom: model.cachedFrom ?? 'upstream' }]
    })
    const meter = await CacheMeter.open({
      models: { [ANY_MODEL]: {}, ...Object.fromEntries(named) },
      termsFor: (model) => prices.termsFor(model, this.#url),
      maxMemoryBytes: Math.max(LEAST_METER_BYTES, Math.floor(this.#maxBytes / 2)),
      store,
      maxThreads,
    })
    return { meter, prices }
  }

  async begin({ endpoint, url, tenant, at, request }: SentCall): Promise<MeteredCall> {
    this.#opening ??= this.#open()
    const { meter } = await this.#opening
    this.#url = url
    return meter.begin({ endpoint, body: request, tenant, at })
  }

  async settle(
    call: MeteredCall,
    reply: ReplySummary,
    report: (fault: unknown) => void,
  ): Promise<{ receipt: Receipt; details: CallDetails }> {
    const { model } = call.begun
    const reported = readOrReport(reply.usage, report)
    const guessed = !reply.final || reported.output === null
    const output = guessed ? Math.max(reported.output ?? 0, await countOutput(call, reply)) : reported.output
    const receipt = await call.settleWith({ ...reported, output }, guessed)

    const listed = model.configuredAs === ANY_MODEL && !this.#options.models?.[ANY_MODEL]?.price
    const assumed = listed ? ((await this.#opening)?.prices.assumption(model.name) ?? null) : null
    const withheld = receipt.predicted.cacheRead > 0 && receipt.reported.cacheRead === 0
    const reason = withheld ? 'provider_miss' : receipt.missReason
    return { receipt, details: { reason, misses: [], assumed } }
  }

  async close(): Promise<void> {
    // A meter that never opened has been reported already.
    await (await this.#opening?.catch(() => undefined))?.meter.close()
  }
}

function readOrReport(usage: unknown, report: (fault: unknown) => void): Readonly<ReportedCounts> {
  try {
    return readUsage(usage)
  } catch (fault) {
    report(fault)
    return NOTHING_REPORTED
  }
}

/** Our own count of the output that went by, scaled up from its start. */
async function countOutput({ begun }: MeteredCall, { outputSample, outputLength }: ReplySummary): Promise<number> {
  if (outputLength === 0) return 0
  const { length } = await begun.model.tokenizer.encode(outputSample)
  return Math.round((length * outputLength) / outputSample.length)
}

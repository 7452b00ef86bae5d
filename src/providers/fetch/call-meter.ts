import type { Receipt } from '../../billing/receipt.ts'
import type { MeteredCall } from '../../meter/call.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import { ANY_MODEL } from '../../meter/models.ts'
import type { MissFinder } from '../../misses/finder.ts'
import { RequestBody } from '../../prompt/body.ts'
import type { Endpoint } from '../../prompt/conversation.ts'
import { NOTHING_REPORTED, readUsage } from '../../protocols/usage.ts'
import { type ListPrices, loadListPrices } from '../list-prices.ts'
import { ListedMeter } from '../listed-meter.ts'
import type { CallDetails, MeterFetchOptions } from './options.ts'
import type { ReplySummary } from './reply-reader.ts'

export interface SentCall {
  endpoint: Endpoint
  url: string
  tenant: string
  at: number
  request: string
}

const MIN_METER_BYTES = 1024 * 1024

/** A meter with list prices, made when the first call needs it. Its methods are called one at a time. */
export class CallMeter {
  readonly #options: MeterFetchOptions
  readonly #maxBytes: number
  #finder: MissFinder | undefined
  #opening: Promise<{ meter: CacheMeter; prices: ListPrices }> | undefined
  /** Where the call that is beginning goes. */
  #url: string | undefined

  constructor(options: MeterFetchOptions, maxBytes: number) {
    this.#options = options
    this.#maxBytes = maxBytes
  }

  async #open(): Promise<{ meter: CacheMeter; prices: ListPrices }> {
    const { models, store, maxThreads } = this.#options
    const prices = await loadListPrices()
    const { meter } = await ListedMeter.open({
      models,
      termsFor: (model) => prices.termsFor(model, this.#url),
      maxMemoryBytes: Math.max(MIN_METER_BYTES, Math.floor(this.#maxBytes / 2)),
      store,
      maxThreads,
    })
    return { meter, prices }
  }

  async begin({ endpoint, url, tenant, at, request }: SentCall): Promise<MeteredCall> {
    this.#opening ??= this.#open()
    const { meter } = await this.#opening
    this.#url = url
    return meter.begin({ endpoint, body: RequestBody.from(request), tenant, at })
  }

  async settle(
    call: MeteredCall,
    reply: ReplySummary,
    report: (fault: unknown) => void,
  ): Promise<{ receipt: Receipt; details: CallDetails }> {
    const { model } = call.context
    const { meter, prices } = await (this.#opening as Promise<{ meter: CacheMeter; prices: ListPrices }>)
    const reported = orReport(() => readUsage(reply.usage), report) ?? NOTHING_REPORTED
    const guessed = !reply.final || reported.output === null
    const output = guessed ? Math.max(reported.output ?? 0, await countOutput(call, reply)) : reported.output
    const receipt = await call.settleWith({ ...reported, output }, guessed)

    const listed = model.configuredAs === ANY_MODEL && !this.#options.models?.[ANY_MODEL]?.price
    const assumed = listed ? prices.assumption(model.name) : null
    const reason =
      receipt.missReason === 'upstream_miss' && receipt.reported.cacheRead === 0 ? 'provider_miss' : receipt.missReason
    // Loaded here, so that importing the library does not wait for it.
    const finder =
      this.#finder ?? new (await import('../../misses/finder.ts')).MissFinder(Math.floor(this.#maxBytes / 2))
    this.#finder = finder
    const itemized = await meter.itemize(call)
    const misses = orReport(() => finder.add(itemized, receipt).misses, report) ?? []
    // The finder keeps the receipt, and a callback may change its own.
    return { receipt: structuredClone(receipt), details: { reason, misses, assumed } }
  }

  async close(): Promise<void> {
    this.#finder = undefined
    // A meter that never opened has been reported already.
    await (await this.#opening?.catch(() => undefined))?.meter.close()
  }
}

/** For a step whose failure must not cost the receipt. */
function orReport<T>(step: () => T, report: (fault: unknown) => void): T | undefined {
  try {
    return step()
  } catch (fault) {
    report(fault)
    return undefined
  }
}

/** Our own count of the output that went by, scaled up from its start. */
async function countOutput({ context }: MeteredCall, { outputSample, outputLength }: ReplySummary): Promise<number> {
  if (outputLength === 0) return 0
  const { length } = await context.model.tokenizer.encode(outputSample)
  return Math.round((length * outputLength) / outputSample.length)
}

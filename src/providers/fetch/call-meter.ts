import type { Receipt } from '../../billing/receipt.ts'
import { CachemeterError } from '../../errors.ts'
import { RequestBody } from '../../json/body.ts'
import { billUsage } from '../../meter/bill-usage.ts'
import type { MeteredCall } from '../../meter/call.ts'
import { newCallId } from '../../meter/call-id.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import type { Model } from '../../meter/models.ts'
import { describeMiss } from '../../misses/classify/describe.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { NOTHING_REPORTED, readUsage } from '../../protocols/usage/write.ts'
import { knownPrompt } from '../dialects.ts'
import { type ListPrices, loadListPrices } from '../list-prices.ts'
import { ListedMeter } from '../listed-meter.ts'
import type { CallRoute } from '../routes.ts'
import type { CallDetails, MeterFetchOptions } from './options.ts'
import type { ReplySummary } from './reply-reader.ts'

export interface ProviderCall extends CallRoute {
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
  #opening: Promise<CacheMeter> | undefined
  #prices: ListPrices | undefined
  /** Where the call that is beginning goes. */
  #url: string | undefined

  constructor(options: MeterFetchOptions, maxBytes: number) {
    this.#options = options
    this.#maxBytes = maxBytes
  }

  async #open(): Promise<CacheMeter> {
    const { models, store, maxThreads } = this.#options
    const { meter } = await ListedMeter.open(
      {
        models,
        termsFor: (model) => this.#prices?.termsFor(model, this.#url) ?? {},
        maxMemoryBytes: Math.max(MIN_METER_BYTES, Math.floor(this.#maxBytes / 2)),
        store,
        maxThreads,
      },
      { keptBytes: Math.floor(this.#maxBytes / 4) },
    )
    return meter
  }

  /** The list takes longer to load than the meter does, and a model that `models` names has no use for it. */
  async #loadPricesFor(model: unknown): Promise<void> {
    if (!Object.hasOwn(this.#options.models ?? {}, String(model))) this.#prices ??= await loadListPrices()
  }

  /** Undefined for a request in a provider's own form that cannot be read, which is billed from its usage alone. */
  async begin({ endpoint, native, url, tenant, at, request }: ProviderCall): Promise<MeteredCall | undefined> {
    this.#opening ??= this.#open()
    const meter = await this.#opening
    this.#url = url
    const body = RequestBody.from(request)
    await this.#loadPricesFor(body.value.model)
    if (!native) return meter.begin({ endpoint, body, tenant, at })
    try {
      const prompt = endpoint === 'messages' && body.value.messages != null ? knownPrompt(body) : undefined
      return prompt && (await meter.begin({ endpoint, body: prompt.body, tenant, at }))
    } catch (error) {
      if (error instanceof CachemeterError && error.status < 500) return undefined
      throw error
    }
  }

  async settleUsage(sent: ProviderCall, reply: ReplySummary): Promise<{ receipt: Receipt; details: CallDetails }> {
    const meter = await (this.#opening as Promise<CacheMeter>)
    const { at, tenant, endpoint, url, request } = sent
    this.#url = url
    const name = sent.model ?? String(RequestBody.from(request).value.model ?? reply.response.model)
    await this.#loadPricesFor(name)
    const model = meter.model(name)
    const reported = reportedBy(reply, url)
    const receipt = billUsage(model, { id: newCallId(), at, tenant, endpoint, reported, estimated: !reply.final })
    return { receipt, details: { reason: receipt.missReason, misses: [], assumed: this.#assumed(model) } }
  }

  #assumed({ name, configuredAs }: Model): CallDetails['assumed'] {
    const isListed = configuredAs !== name && !this.#options.models?.[configuredAs]?.price
    return (isListed && this.#prices?.assumption(name)) || null
  }

  async settle(
    call: MeteredCall,
    url: string,
    reply: ReplySummary,
    report: (fault: unknown) => void,
  ): Promise<{ receipt: Receipt; details: CallDetails }> {
    const { model, trace } = call.context
    const reported = orReport(() => reportedBy(reply, url), report) ?? NOTHING_REPORTED
    const guessed = !reply.final || reported.output === null
    const output = guessed ? Math.max(reported.output ?? 0, await countOutput(call, reply)) : reported.output
    const receipt = await call.settleWith({ ...reported, output }, guessed)

    const assumed = this.#assumed(model)
    const reason =
      receipt.missReason === 'upstream_miss' && receipt.reported.cacheRead === 0 ? 'provider_miss' : receipt.missReason
    const misses = trace.diagnoses.map((diagnosis) => describeMiss(diagnosis, receipt, model.policy))
    // Receipts share their rates, and a callback may change its own.
    return { receipt: structuredClone(receipt), details: { reason, misses, assumed } }
  }

  async close(): Promise<void> {
    // A meter that never opened has been reported already.
    await (await this.#opening?.catch(() => undefined))?.close()
  }
}

function reportedBy({ usage, response }: ReplySummary, host: string): Readonly<ReportedCounts> {
  return readUsage({ ...response, host, usage })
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

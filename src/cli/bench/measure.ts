import type { Meter } from '../../meter/meter.ts'
import type { Endpoint } from '../../prompt/conversation.ts'
import { percentile, sum } from './statistics.ts'

/** A request as JSON text, with the turn before it if there was one. */
export interface Timed {
  readonly endpoint: Endpoint
  readonly text: string
  readonly earlier: object | undefined
}

export interface Timing {
  requests: number
  meanBytes: number
  p50Milliseconds: number
  p99Milliseconds: number
  megabytesPerSecond: number
  /** The time to meter the parsed bodies, over the time that `JSON.parse` takes for them. */
  ratioToParse: number
}

class Samples {
  readonly #meter: number[] = []
  #parse = 0
  #bytes = 0

  async add(meter: Meter, { endpoint, text }: Timed, tenant: string): Promise<void> {
    const start = performance.now()
    const body = JSON.parse(text)
    const parsed = performance.now()
    await meter.record({ endpoint, body, tenant })
    this.#meter.push(performance.now() - parsed)
    this.#parse += parsed - start
    this.#bytes += Buffer.byteLength(text)
  }

  summary(): Timing | null {
    const requests = this.#meter.length
    if (requests === 0) return null
    const total = sum(this.#meter)
    return {
      requests,
      meanBytes: Math.round(this.#bytes / requests),
      p50Milliseconds: percentile(this.#meter, 0.5),
      p99Milliseconds: percentile(this.#meter, 0.99),
      megabytesPerSecond: this.#bytes / 1000 / total,
      ratioToParse: total / this.#parse,
    }
  }
}

/** Times each request twice: for a tenant that has sent nothing, and for one that has just sent the turn before it. */
export class Bench {
  readonly #meter: Meter
  readonly #cold = new Samples()
  readonly #followUp = new Samples()
  #tenants = 0

  constructor(meter: Meter) {
    this.#meter = meter
  }

  async time(request: Timed): Promise<void> {
    await this.#cold.add(this.#meter, request, `cold ${this.#tenants++}`)
    if (!request.earlier) return
    const tenant = `follow-up ${this.#tenants++}`
    await this.#meter.record({ endpoint: request.endpoint, body: request.earlier, tenant })
    await this.#followUp.add(this.#meter, request, tenant)
  }

  summary(): { cold: Timing | null; followUp: Timing | null } {
    return { cold: this.#cold.summary(), followUp: this.#followUp.summary() }
  }
}

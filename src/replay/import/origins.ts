import type { Served } from '../../prompt/counts.ts'
import { entryOf } from '../tally.ts'
import { DEFAULT_TENANT, type UsageEntry } from './entry.ts'

/** All that decides a call's rates and rows, besides its time, size and session. Calls that agree in it share one. */
export interface Origin {
  readonly number: number
  readonly file: string
  readonly model: string
  readonly tenant: string
  project: string | undefined
  readonly served: Readonly<Pick<Served, 'model' | 'tier' | 'speed' | 'region' | 'host'>>
}

export interface ConversationOrigin {
  readonly tenant: string
  readonly session: string
  readonly agent: string | undefined
}

const NOTHING_SERVED: Served = {}

/** Numbers the origins and the conversations of a log. Most calls have those of the call before. */
export class Origins {
  readonly all: Origin[] = []
  /** By number, from 1. */
  readonly conversations: (ConversationOrigin | undefined)[] = [undefined]
  readonly #byKey = new Map<string, Origin>()
  readonly #numbers = new Map<string, number>()
  #last: Origin | undefined
  #lastNumber = 0

  /** Without an entry it stands only for the file. */
  of(file: string, entry: UsageEntry | undefined): Origin {
    const [name, tenant, project] = [entry?.model ?? '', entry?.tenant ?? DEFAULT_TENANT, entry?.project]
    const { model, tier, speed, region, host } = entry?.reported.served ?? NOTHING_SERVED
    const last = this.#last
    if (last?.file === file && last.model === name && last.tenant === tenant && last.project === project) {
      const { served } = last
      const same = served.model === model && served.tier === tier && served.speed === speed
      if (same && served.region === region && served.host === host) return last
    }
    const key = JSON.stringify([file, name, tenant, project, model, tier, speed, region, host])
    this.#last = entryOf(this.#byKey, key, () => {
      const served = Object.freeze({ model, tier, speed, region, host })
      const origin = { number: this.all.length, file, model: name, tenant, project, served }
      this.all.push(origin)
      return origin
    })
    return this.#last
  }

  /** 0 for a call without a session. */
  conversationOf({ tenant = DEFAULT_TENANT, session, agent }: UsageEntry): number {
    if (session === undefined) return 0
    const last = this.conversations[this.#lastNumber]
    if (last?.session === session && last.agent === agent && last.tenant === tenant) return this.#lastNumber
    const isPlain = tenant === DEFAULT_TENANT && agent === undefined && !session.startsWith('[')
    const key = isPlain ? session : JSON.stringify([tenant, session, agent])
    this.#lastNumber = entryOf(this.#numbers, key, () => this.conversations.push({ tenant, session, agent }) - 1)
    return this.#lastNumber
  }
}

import type { Policy } from '../cache/policy.ts'
import { RedisStore } from '../cache/stores/redis/redis-store.ts'
import type { Store } from '../cache/stores/store.ts'
import { systemClock } from '../clock.ts'
import { Affinity, type RoutedPrompt } from './affinity.ts'
import { PeerSync } from './peer-sync.ts'
import type { Job, Ticket } from './queue.ts'
import { RedisChannel } from './redis-channel.ts'
import type { Outcome } from './replica.ts'
import { findRoutingKeys, NO_KEYS, type PlannedPrompt } from './routing-keys.ts'
import { Scheduler } from './scheduler.ts'

/** What scheduling needs of the meter's call. */
export interface CallFacts {
  readonly tenant: string
  readonly at: number
  readonly ownCount: { readonly count: number }
  readonly measured: Omit<PlannedPrompt, 'policy'>
  readonly model: { readonly cacheName: string; readonly policy: Policy }
}

export interface PoolServices {
  readonly store: Store
  readonly secret: string
}

/** A call as the scheduler takes it. `prompt` is set where there is a choice of replicas to remember. */
export interface Routable {
  readonly job: Job
  readonly prompt: RoutedPrompt | undefined
}

/** An `uncached` call leaves nothing in an engine's cache, so it is placed by load alone. */
export type Asked = Pick<Job, 'streams' | 'weight' | 'exclude' | 'brief'> & { readonly uncached?: boolean }

/** The part of a receipt that the scheduler learns from. */
export interface Billed {
  readonly tokens: { readonly output: number }
  readonly reported: { readonly input: number | null; readonly cacheRead: number | null }
}

/** A scheduler tied to a meter's store, through which it shares prefixes and load with other gateways. */
export class ReplicaPool {
  readonly scheduler: Scheduler
  readonly #secret: string
  readonly #affinity: Affinity
  readonly #peers: PeerSync | undefined
  /** Redis is told no names. */
  readonly #digest: (name: string) => string

  /** `id` is the same in every gateway that sends to these replicas. */
  constructor({ store, secret }: PoolServices, id: string, replicas: readonly string[], maxQueueSeconds?: number) {
    const maxQueueMs = maxQueueSeconds === undefined ? undefined : maxQueueSeconds * 1000
    this.scheduler = new Scheduler(replicas, { clock: systemClock, maxQueueMs })
    this.#secret = secret
    this.#affinity = new Affinity(store)
    this.#digest = store instanceof RedisStore ? (name) => store.digests.of(name) : (name) => name
    if (store instanceof RedisStore) {
      const channel = new RedisChannel(store.link, this.#digest(id))
      this.#peers = new PeerSync(this.scheduler, channel, systemClock, this.#digest)
    }
  }

  /** With one replica, or with the memory store, this takes no wait. */
  prepare(call: CallFacts, asked: Asked, retry = false): Routable | Promise<Routable> {
    const { measured, model, tenant, at } = call
    const { replicas } = this.scheduler
    const scope = { model: model.cacheName, tenant }
    const planned = { prompt: measured.prompt, plan: measured.plan, policy: model.policy }
    const hasChoice = replicas.length > 1 && !asked.uncached
    const routingKeys = asked.uncached ? NO_KEYS : findRoutingKeys(planned, scope, hasChoice ? this.#secret : undefined)
    const { streams, weight, exclude, brief } = asked
    const jobWith = (sightings: Job['sightings']): Job => ({
      tenant: this.#digest(tenant),
      tokens: call.ownCount.count,
      prefixes: routingKeys,
      streams,
      weight,
      exclude,
      brief,
      sightings,
    })
    if (!hasChoice) return { job: jobWith(undefined), prompt: undefined }
    const prompt = { scope, routingKeys, at }
    const found = this.#affinity.find(
      prompt,
      replicas.map(({ name }) => name),
      retry,
    )
    return 'then' in found ? found.then((seen) => ({ job: jobWith(seen), prompt })) : { job: jobWith(found), prompt }
  }

  /** The reply has begun, so the ticket's replica holds the prompt. */
  commit(ticket: Ticket, { prompt }: Routable): Promise<void> | undefined {
    this.scheduler.answer(ticket)
    return prompt && ticket.flight && this.#affinity.note(prompt, ticket.flight.replica.name)
  }

  release(ticket: Ticket, receipt: Billed | undefined): void {
    const outcome: Outcome | undefined = receipt?.reported && {
      input: receipt.reported.input,
      cacheRead: receipt.reported.cacheRead,
      output: receipt.tokens.output,
    }
    this.scheduler.end(ticket, outcome)
  }

  close(): void {
    this.#peers?.close()
  }
}

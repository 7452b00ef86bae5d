import { CachemeterError } from '../errors.ts'
import type { UpstreamReply } from '../upstream/reply-body.ts'
import type { RouteReason } from './choose.ts'
import { Health, type HealthOptions } from './health.ts'
import type { Route } from './replica-set.ts'

export interface Sent {
  readonly reply: UpstreamReply
  readonly url: string
  /** Absent where there is one URL, and so no choice. */
  readonly reason?: RouteReason
  /** Call it when the reply is over, however it ended. */
  release(): void
}

/** Chooses among the replicas that it was made for. */
export interface CallRouter<Call> {
  route(call: Call, options: { exclude: readonly string[] }): Promise<Route>
}

/** The engine is starting, stopping or unreachable behind its proxy. */
const DOWN_STATUSES = new Set([502, 503])
/** It may serve the next call, so it stays in the set: a request that crashes engines must not take them all out. */
const BUSY_STATUSES = new Set([429, 500, 504])
const MAX_ATTEMPTS = 3
const nothing = (): void => {}

/** One model's engines: routes each call, and tries another replica when one fails before its reply begins. */
export class Replicas<Call> {
  readonly #urls: readonly string[]
  readonly #router: CallRouter<Call> | undefined
  readonly #health: Health

  constructor(
    routerFor: (urls: readonly string[]) => CallRouter<Call>,
    urls: readonly string[],
    options: HealthOptions,
  ) {
    this.#urls = [...new Set(urls)]
    this.#router = this.#urls.length > 1 ? routerFor(this.#urls) : undefined
    this.#health = new Health(this.#urls, options)
  }

  /** The replicas that are in use: the healthy ones, or all when none is, since a health check can be wrong. */
  usable(): readonly string[] {
    const healthy = this.#urls.filter((url) => this.isHealthy(url))
    return healthy.length > 0 ? healthy : this.#urls
  }

  isHealthy(url: string): boolean {
    return this.#health.isUp(url)
  }

  suspect(url: string): void {
    this.#health.suspect(url)
  }

  /** Gives the first reply that is not worth a retry, or else the last attempt's reply or error. */
  async send(
    call: Call,
    attempt: (url: string) => Promise<UpstreamReply>,
    signal?: { readonly aborted: boolean },
  ): Promise<Sent> {
    const [router, health] = [this.#router, this.#health]
    if (!router) {
      const url = this.#urls[0] as string
      try {
        return { reply: await attempt(url), url, release: nothing }
      } catch (error) {
        if (!signal?.aborted) health.suspect(url)
        throw error
      }
    }
    const tried: string[] = []
    for (;;) {
      const route = await router.route(call, { exclude: this.#excluded(tried) })
      const url = route.replica
      tried.push(url)
      const mayRetry = (): boolean => !signal?.aborted && tried.length < Math.min(MAX_ATTEMPTS, this.#urls.length)
      try {
        const reply = await attempt(url)
        const down = DOWN_STATUSES.has(reply.statusCode)
        if (down) health.suspect(url)
        if (!(down || BUSY_STATUSES.has(reply.statusCode)) || !mayRetry()) return accept(route, reply)
        reply.body.destroy()
      } catch (error) {
        if (!signal?.aborted) health.suspect(url)
        if (!mayRetry() || isTimeout(error)) {
          route.release()
          throw error
        }
      }
      route.release()
    }
  }

  /** Stops the health checks. Calls in progress go on. */
  close(): void {
    this.#health.close()
  }

  #excluded(tried: readonly string[]): readonly string[] {
    const unfit = this.#urls.filter((url) => tried.includes(url) || !this.isHealthy(url))
    return unfit.length < this.#urls.length ? unfit : tried
  }
}

function accept(route: Route, reply: UpstreamReply): Sent {
  // Not awaited: a lost note costs at most one cold prefill, and must not delay the first token.
  if (reply.statusCode < 300) route.commit().catch(nothing)
  return { reply, url: route.replica, reason: route.reason, release: route.release }
}

/** The caller has waited the whole time that it may, and the engine may still be at work. */
function isTimeout(error: unknown): boolean {
  if (error instanceof CachemeterError) return error.code === 'upstream_timeout'
  return (error as NodeJS.ErrnoException | undefined)?.code === 'UND_ERR_HEADERS_TIMEOUT'
}

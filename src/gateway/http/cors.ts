import { Hono } from 'hono'
import { cors } from 'hono/cors'

const PREFLIGHT_SECONDS = 600

/** Lets the listed origins' pages call the API. Keys travel in headers, so cookies and the dashboard are left out. */
export class Cors {
  readonly #origins: readonly string[]

  constructor(origins: readonly string[]) {
    this.#origins = origins
  }

  /** For a reply that does not pass through `around`. */
  addHeaders(headers: Record<string, string>, origin: string | undefined): void {
    headers.vary = 'Origin'
    if (!this.#allowed(origin)) return
    headers['access-control-allow-origin'] = origin as string
    headers['access-control-expose-headers'] = '*'
  }

  around(app: Hono): Hono {
    const handler = cors({ origin: (origin) => this.#allowed(origin), exposeHeaders: ['*'], maxAge: PREFLIGHT_SECONDS })
    return new Hono()
      .use('/v1/*', handler)
      .use('/admin/*', handler)
      .all('*', (c) => app.fetch(c.req.raw))
  }

  #allowed(origin: string | undefined): string | undefined {
    return this.#origins.some((listed) => listed === '*' || listed.toLowerCase() === origin) ? origin : undefined
  }
}

import type { Link } from '../cache/stores/redis/link.ts'
import type { Channel } from './peer-sync.ts'

/** A second or more of a busy fleet's messages. A gateway that falls further behind starts its count anew. */
const KEPT_MESSAGES = 256
const KEPT_MS = 60_000

/** A capped Redis stream. Unlike publishing, that needs no second connection and no permission for channels. */
export class RedisChannel implements Channel {
  readonly #link: Link
  readonly #name: string
  #last: string | undefined

  constructor(link: Link, digest: string) {
    this.#link = link
    this.#name = `cm:{fleet}load${digest}`
  }

  get closed(): boolean {
    return this.#link.closed
  }

  exchange(message: string | undefined): Promise<string[]> {
    const name = this.#name
    return this.#link.run(1, async (client) => {
      const [added, , entries] = await Promise.all([
        message && client.xadd(name, 'MAXLEN', KEPT_MESSAGES, '*', 'm', message),
        message && client.pexpire(name, KEPT_MS),
        this.#last === undefined ? [] : client.xrange(name, `(${this.#last}`, '+'),
      ])
      // A server that took over may number its entries by a clock that is behind.
      this.#last = entries.at(-1)?.[0] ?? (added || this.#last)
      return entries.map(([, fields]) => fields[1] as string)
    })
  }
}

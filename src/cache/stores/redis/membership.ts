import { randomUUID } from 'node:crypto'
import type { Scope } from '../store.ts'
import { invalidStore } from './address.ts'
import type { Link } from './link.ts'
import { CLEARS_NAME, SECRET_NAME } from './names.ts'

const HEARTBEAT_MS = 1000
const MAX_KEPT_CLEARS = 1000

/** What the nodes of a fleet tell each other: that they hash with one secret, and what to clear from their own indexes. */
export class Membership {
  readonly #link: Link
  readonly #fingerprint: string
  readonly #onClear: (scope: Partial<Scope>) => void
  readonly #node = randomUUID()
  #lastClear = '0-0'
  #heartbeat: NodeJS.Timeout | undefined
  #warned = false

  constructor(link: Link, fingerprint: string, onClear: (scope: Partial<Scope>) => void) {
    this.#link = link
    this.#fingerprint = fingerprint
    this.#onClear = onClear
  }

  async join(): Promise<void> {
    if (!(await this.#claimSecret())) throw invalidStore(this.#otherSecret)
    await this.#followClears()
    // A failed heartbeat has marked the link as down, and the next one after its recovery catches up.
    this.#heartbeat = setInterval(() => this.#sendHeartbeat().catch(() => {}), HEARTBEAT_MS).unref()
  }

  announceClear(scope: Partial<Scope>): Promise<unknown> {
    const fields = [this.#node, JSON.stringify(scope)]
    return this.#link.run(1, (client) => client.xadd(CLEARS_NAME, 'MAXLEN', MAX_KEPT_CLEARS, '*', ...fields))
  }

  leave(): void {
    clearInterval(this.#heartbeat)
  }

  get #otherSecret(): string {
    return (
      `at ${this.#link.address.label} is used with another CACHEMETER_SECRET, so this node would share no cache with ` +
      `the rest. Give every node the same one. To change it, stop them all and delete the key ${SECRET_NAME}`
    )
  }

  /** Redis may have restarted empty, so the claim is made again. Should another secret get there first, calls go on. */
  async #sendHeartbeat(): Promise<void> {
    const [ours] = await Promise.all([this.#claimSecret(), this.#followClears()])
    if (!ours && !this.#warned) process.emitWarning(`store ${this.#otherSecret}`, 'CachemeterWarning')
    this.#warned = !ours
  }

  #claimSecret(): Promise<boolean> {
    return this.#link.run(1, async (client) => {
      const [, claimed] = await Promise.all([client.set(SECRET_NAME, this.#fingerprint, 'NX'), client.get(SECRET_NAME)])
      return claimed === this.#fingerprint
    })
  }

  async #followClears(): Promise<void> {
    const clears = await this.#link.run(1, (client) => client.xrange(CLEARS_NAME, `(${this.#lastClear}`, '+'))
    for (const [id, [node, scope]] of clears) {
      this.#lastClear = id
      if (node !== this.#node) this.#onClear(JSON.parse(scope as string))
    }
  }
}

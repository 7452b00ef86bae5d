import type { CallEndpoint, Receipt } from '../billing/receipt.ts'
import { Repeater, sleep } from '../clock.ts'
import { type Downstream, WebDownstream } from '../relay/downstream.ts'
import type { Client, FetchClient } from './http/client.ts'
import { OpenCall, shuttingDown } from './open-call.ts'
import type { CallServices } from './services.ts'

export const CALL_PATHS: ReadonlyMap<string, CallEndpoint> = new Map([
  ['/v1/chat/completions', 'chat'],
  ['/v1/responses', 'responses'],
  ['/v1/messages', 'messages'],
  ['/v1/completions', 'completions'],
  ['/v1/embeddings', 'embeddings'],
  ['/v1/rerank', 'rerank'],
])

const POLL_MS = 10
/** A crash loses the bill for at most this much of a stream, and the time that a write takes. */
const PROVISIONAL_MS = 2000
/** Streams that fall due within this long share a commit. */
const PROVISIONAL_STEP_MS = 250
const PROVISIONALS_A_TURN = 16

/** The calls in progress, each from its first byte, so that erasure and draining reach it in any phase. */
export class Calls {
  readonly #services: CallServices
  /**
   * A `Set` under churn leaves a chain of outgrown tables that still hold their entries. Once one of them is in V8's old
   * space, every later call is copied there too: 8 KB a request. So the set holds only a slot, which is emptied.
   */
  readonly #open = new Set<{ call: OpenCall | undefined }>()
  readonly #refresher: Repeater
  #drainedBy = Infinity

  constructor(services: CallServices) {
    this.#services = services
    this.#refresher = new Repeater(services.node.clock, () => this.#refreshProvisional(), PROVISIONAL_STEP_MS)
  }

  get count(): number {
    return this.#open.size
  }

  get draining(): boolean {
    return this.#drainedBy !== Infinity
  }

  handle(endpoint: CallEndpoint, client: Client, downstream: Downstream): void {
    const slot: { call: OpenCall | undefined } = { call: undefined }
    // A call that is cut while its prompt is being tokenized is over only once that is.
    let unfinished = 2
    const finishOne = (): void => {
      if (--unfinished > 0) return
      slot.call = undefined
      this.#open.delete(slot)
    }
    const call = new OpenCall(this.#services, endpoint, downstream, finishOne)
    slot.call = call
    this.#open.add(slot)
    downstream.watch(call.relayed)
    if (this.draining) call.relayed.fail(shuttingDown())
    call.run(client).then(finishOne)
  }

  /** `handle` for a web `Request`. */
  respond(endpoint: CallEndpoint, client: FetchClient): Promise<Response> {
    const downstream = new WebDownstream(client.request)
    this.handle(endpoint, client, downstream)
    return downstream.response
  }

  /** Cuts an erased tenant's calls, and resolves once none of them can leave anything behind. */
  async erase(tenant: string): Promise<void> {
    const slots = [...this.#open].filter(({ call }) => call?.caller?.tenant === tenant)
    for (const { call } of slots) call?.relayed.erase()
    while (slots.some(({ call }) => call)) await sleep(this.#services.node.clock, POLL_MS)
  }

  /** Refuses new calls from now on. Called again, it can shorten the wait. */
  drain(timeoutMs: number): void {
    const { clock } = this.#services.node
    this.#drainedBy = Math.min(this.#drainedBy, clock.monotonic() + timeoutMs, Number.MAX_VALUE)
  }

  /** Waits for the open calls until the time for draining is over, and then stops the rest and bills what was served. */
  async close(): Promise<void> {
    const { clock } = this.#services.node
    while (this.count > 0 && clock.monotonic() < this.#drainedBy) await sleep(clock, POLL_MS)
    for (const { call } of [...this.#open]) call?.relayed.fail(shuttingDown())
    while (this.count > 0) await sleep(clock, POLL_MS)
    await this.#refresher.stop()
  }

  async #refreshProvisional(): Promise<void> {
    const { clock } = this.#services.node
    const now = clock.now()
    const due: [OpenCall, Receipt][] = []
    for (const { call } of this.#open) {
      if (call?.provisionalAt === undefined || now - call.provisionalAt < PROVISIONAL_MS - PROVISIONAL_STEP_MS) continue
      call.provisionalAt = now
      const receipt = await call.relayed.provisional().catch(() => undefined)
      if (receipt && due.push([call, receipt]) % PROVISIONALS_A_TURN === 0) await sleep(clock, 0)
    }
    // If the write fails the earlier receipt stands, and the ledger reports its own failures.
    const streaming = due.filter(([call]) => call.relayed.phase === 'streaming')
    await Promise.allSettled(streaming.map(([call, receipt]) => call.saveProvisional(receipt)))
  }
}

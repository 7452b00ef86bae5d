import type { Receipt } from '../billing/receipt.ts'
import type { LedgerNode } from '../ledger/node.ts'

/** A crash loses the bill for at most this much of a stream, and the time that a write takes. */
const REFRESH_MS = 2000

/** The durable note of one open stream: the receipt that it gets if this process dies. */
export class Note {
  readonly #write: (receipt: Receipt) => Promise<void>
  readonly #draft: () => Promise<Receipt>
  #timer: NodeJS.Timeout | undefined
  #noted = 0
  #ended = false

  constructor(node: LedgerNode, keyId: string | null, budgeted: boolean, draft: () => Promise<Receipt>) {
    this.#write = (receipt) => node.note(receipt, keyId, budgeted)
    this.#draft = draft
  }

  async open(): Promise<void> {
    await this.#write(await this.#draft())
    this.#schedule()
  }

  end(): void {
    this.#ended = true
    clearTimeout(this.#timer)
  }

  /** All notes are due at the same moments, so that one commit takes them all. */
  #schedule(): void {
    if (!this.#ended) this.#timer = setTimeout(() => this.#refresh(), REFRESH_MS - (Date.now() % REFRESH_MS)).unref()
  }

  async #refresh(): Promise<void> {
    try {
      const receipt = await this.#draft()
      if (this.#ended || receipt.tokens.billed === this.#noted) return
      await this.#write(receipt)
      this.#noted = receipt.tokens.billed
    } catch {
      // The earlier note stands, and the ledger reports its own failures.
    } finally {
      this.#schedule()
    }
  }
}

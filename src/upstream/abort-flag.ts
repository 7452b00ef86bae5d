import { clientLeft } from './transport.ts'

/** An abort signal, at far less cost than an `AbortController`. */
export class AbortFlag {
  aborted = false
  readonly #listeners: (() => void)[] = []

  /** Calls `listener` at once if it is aborted already. */
  onAbort(listener: () => void): void {
    if (this.aborted) listener()
    else this.#listeners.push(listener)
  }

  throwIfAborted(): void {
    if (this.aborted) throw clientLeft()
  }

  abort(): void {
    this.aborted = true
    for (const listener of this.#listeners.splice(0)) listener()
  }
}

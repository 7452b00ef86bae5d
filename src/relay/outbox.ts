/** The part of a `node:http` response, or any other writable stream, that `pipeTo` uses. */
export interface Destination {
  readonly destroyed: boolean
  write(text: string): boolean
  end(text?: string): unknown
  on(event: 'close' | 'drain', listener: () => void): unknown
}

/** The events for a client. The engine is read no faster than these are taken. */
export interface ReplyStream extends AsyncIterable<string> {
  /** The next events, or undefined after the last. */
  read(): Promise<string | undefined>
  /** Says that the client has left: the engine is stopped and the call billed. After the last event it does nothing. */
  cancel(): void
  /** Writes all events and ends the destination. If that closes first, the stream is cancelled. */
  pipeTo(destination: Destination): Promise<void>
}

export interface OutboxOptions {
  readonly ping: () => string
  readonly pingMs: number
  /** Called when there is first something to send. */
  readonly onOpen: () => void
  readonly onCancel: () => void
}

/** Hands text from the relay to the client, one batch at a time, and fills silence with pings. */
export class Outbox implements ReplyStream {
  /** Whether anything has been written, after which the status can no longer change. */
  opened = false
  readonly #options: OutboxOptions
  readonly #timer: NodeJS.Timeout
  #text = ''
  #ended = false
  #reader: ((text: string | undefined) => void) | undefined
  #taken: (() => void) | undefined

  constructor(options: OutboxOptions) {
    this.#options = options
    this.#timer = setInterval(() => this.#text === '' && this.#put(options.ping()), options.pingMs)
  }

  /** Gives a promise if the text has to wait for the client. */
  write(text: string): Promise<void> | undefined {
    if (this.#ended || text === '') return undefined
    this.#timer.refresh()
    this.#put(text)
    if (this.#text === '') return undefined
    return new Promise((resolve) => {
      this.#taken = resolve
    })
  }

  end(text: string): void {
    if (this.#ended) return
    this.#ended = true
    clearInterval(this.#timer)
    if (text !== '') this.#put(text)
    else this.#reader?.(undefined)
  }

  read(): Promise<string | undefined> {
    const text = this.#text
    if (text === '' && !this.#ended) {
      return new Promise((resolve) => {
        this.#reader = resolve
      })
    }
    this.#release()
    return Promise.resolve(text || undefined)
  }

  cancel(): void {
    const running = !this.#ended
    this.end('')
    this.#release()
    if (running) this.#options.onCancel()
  }

  [Symbol.asyncIterator](): AsyncIterator<string, undefined> {
    return {
      next: () => this.read().then((value) => (value === undefined ? { done: true, value } : { done: false, value })),
      return: async () => {
        this.cancel()
        return { done: true, value: undefined }
      },
    }
  }

  async pipeTo(destination: Destination): Promise<void> {
    let resume: (() => void) | undefined
    destination.on('drain', () => resume?.())
    destination.on('close', () => {
      this.cancel()
      resume?.()
    })
    if (destination.destroyed) return this.cancel()
    let text = await this.read()
    // The last events go with the end, in one packet.
    for (; text !== undefined && !(this.#ended && this.#text === ''); text = await this.read()) {
      if (destination.write(text) || destination.destroyed) continue
      await new Promise<void>((resolve) => {
        resume = resolve
      })
    }
    destination.end(text)
  }

  #put(text: string): void {
    const reader = this.#reader
    this.#reader = undefined
    if (reader) reader(text)
    else this.#text += text
    if (this.opened) return
    this.opened = true
    this.#options.onOpen()
  }

  #release(): void {
    this.#text = ''
    this.#taken?.()
    this.#taken = undefined
  }
}

import type { PlainReply } from '../protocols/errors.ts'

export interface DownstreamListener {
  /** The client has gone. */
  leave(): void
  /** The client has taken what was written. */
  drained(): void
}

/** The client's end of a call. It gets either `reply`, or `open`, any number of `write`s and `end`. */
export interface Downstream {
  /** Set while an earlier reply has the connection. */
  readonly turn?: Promise<void> | undefined
  watch(listener: DownstreamListener): void
  reply(reply: PlainReply): void
  open(headers: Record<string, string>): void
  /** False says that the client is behind, until `drained`. */
  write(events: string): boolean
  end(events: string): void
}

/** A client that takes a web `Response`. */
export class WebDownstream implements Downstream {
  readonly response: Promise<Response>
  /** Held whole, since a `Request` that has been collected no longer passes an abort on to its signal. */
  readonly #request: { readonly signal: AbortSignal | undefined }
  #respond: (response: Response) => void = () => {}
  #listener: DownstreamListener | undefined
  #controller: ReadableStreamDefaultController<Uint8Array> | undefined

  constructor(request: { readonly signal: AbortSignal | undefined }) {
    this.#request = request
    this.response = new Promise((resolve) => {
      this.#respond = resolve
    })
  }

  watch(listener: DownstreamListener): void {
    this.#listener = listener
    if (this.#request.signal?.aborted) listener.leave()
    else this.#request.signal?.addEventListener('abort', this.#leave)
  }

  reply({ status, headers, body }: PlainReply): void {
    this.#request.signal?.removeEventListener('abort', this.#leave)
    this.#respond(new Response(body, { status, headers }))
  }

  open(headers: Record<string, string>): void {
    const body = new ReadableStream<Uint8Array>({
      start: (controller) => {
        this.#controller = controller
      },
      pull: () => this.#listener?.drained(),
      cancel: () => {
        this.#controller = undefined
        this.#leave()
      },
    })
    this.#respond(new Response(body, { headers }))
  }

  write(events: string): boolean {
    this.#controller?.enqueue(Buffer.from(events))
    return (this.#controller?.desiredSize ?? 1) > 0
  }

  end(events: string): void {
    this.#request.signal?.removeEventListener('abort', this.#leave)
    if (events !== '') this.write(events)
    this.#controller?.close()
  }

  readonly #leave = (): void => this.#listener?.leave()
}

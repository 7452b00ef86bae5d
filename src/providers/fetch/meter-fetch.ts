import { CachemeterError } from '../../errors.ts'
import type { Exchange } from './exchange.ts'
import { checkOptions, type MeterFetchOptions } from './options.ts'
import { Recorder } from './recorder.ts'
import { watchResponse, watchStream } from './watch-stream.ts'

export type { CallDetails, MeterFetchOptions } from './options.ts'

/** A `fetch` that meters the calls which pass through it. */
export type MeteredFetch = typeof fetch & {
  /** Waits until each call whose reply has ended is reported and logged. */
  flush(): Promise<void>
  /** Flushes, then frees the meter. Later calls pass through unmetered. */
  close(): Promise<void>
}

type Input = Parameters<typeof fetch>[0]

/**
 * Makes a `fetch` to hand to a provider's SDK. Traffic passes untouched, and metering follows behind it, so a fault in
 * the metering never fails a call.
 *
 * @example
 * ```ts
 * const fetch = meterFetch({ onReceipt: (receipt, { reason }) => console.log(receipt.cost?.total, reason) })
 * const client = new Anthropic({ fetch })
 * ```
 */
export function meterFetch(options: MeterFetchOptions = {}): MeteredFetch {
  checkOptions(options)
  const recorder = new Recorder(options)
  // Taken now, so that the result can itself replace the global.
  const send = options.fetch ?? globalThis.fetch

  async function metered(input: Input, init?: RequestInit): Promise<Response> {
    const { exchange, sentInit = init } = observe(recorder, input, init)
    if (!exchange) return send(input, init)
    try {
      return watchReply(await send(input, sentInit), exchange)
    } catch (error) {
      exchange.failed()
      throw error
    }
  }
  return Object.assign(metered, { flush: () => recorder.flush(), close: () => recorder.close() })
}

/** `sentInit` is set where the body is a stream, which can be read only on its way. */
function observe(
  recorder: Recorder,
  input: Input,
  init?: RequestInit,
): { exchange?: Exchange; sentInit?: RequestInit } {
  let exchange: Exchange | undefined
  try {
    const request = typeof input === 'object' && 'clone' in input ? input : undefined
    const method = init?.method ?? request?.method ?? 'GET'
    exchange = recorder.open(method, request?.url ?? String(input), init?.headers ?? request?.headers)
    if (!exchange) return {}
    if (exchange.sent) return { exchange }
    const body = init?.body
    if (body instanceof ReadableStream)
      return { exchange, sentInit: { ...init, body: watchStream(body, exchange.request) } }
    if (typeof body === 'string') exchange.sendText(body)
    else if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) {
      exchange.request.feed(
        body instanceof ArrayBuffer
          ? new Uint8Array(body)
          : new Uint8Array(body.buffer, body.byteOffset, body.byteLength),
      )
      exchange.request.end(true)
    } else void readCopy(body instanceof Blob ? body.stream() : body == null ? request?.clone().body : null, exchange)
    return { exchange }
  } catch (error) {
    if (exchange) exchange.abandon(error)
    else recorder.report(error)
    return {}
  }
}

async function readCopy(copy: ReadableStream<Uint8Array> | null | undefined, exchange: Exchange): Promise<void> {
  try {
    if (!copy) throw new CachemeterError('unsupported', 'a request body of this kind cannot be read')
    for await (const bytes of copy) {
      exchange.request.feed(bytes)
      if (exchange.closed) return
    }
    exchange.request.end(true)
  } catch (error) {
    exchange.abandon(error)
  }
}

function watchReply(response: Response, exchange: Exchange): Response {
  try {
    if (!response.ok || !response.body) exchange.failed()
    else if (!exchange.closed) {
      exchange.answered()
      return watchResponse(response, exchange.reply)
    }
  } catch (error) {
    exchange.abandon(error)
  }
  return response
}

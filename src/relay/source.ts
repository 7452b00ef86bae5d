import { Readable } from 'node:stream'
import { CachemeterError } from '../errors.ts'
import { ReplyBody, type UpstreamReply } from '../upstream/reply-body.ts'

/** The result of undici's `request`, or the same with a body that has been read. */
export interface RawEngineReply {
  readonly statusCode: number
  readonly headers: Readonly<Record<string, string | string[] | undefined>>
  readonly body: Uint8Array | (AsyncIterable<Uint8Array> & { destroy(): unknown })
}

/** An engine's HTTP reply, from `fetch` or from undici's `request`. */
export type EngineReply = Response | RawEngineReply

const ignore = (): void => {}

/** `beforeEach` runs before each chunk, and the end, is passed on. */
export function toUpstreamReply(reply: EngineReply, beforeEach: () => void): UpstreamReply {
  if (typeof reply === 'object' && reply !== null && 'statusCode' in reply) {
    return { statusCode: reply.statusCode, headers: reply.headers, body: rawBody(reply.body, beforeEach) }
  }
  if (typeof reply?.headers?.get !== 'function') {
    const problem = "relay takes the engine's HTTP reply, from fetch or undici's request. For parsed JSON, use settle"
    throw new CachemeterError('invalid_config', problem)
  }
  const reader = reply.body?.getReader()
  const next = () => reader?.read() ?? { value: undefined }
  const body = pulled(next, () => reader?.cancel().catch(ignore), beforeEach)
  const header = (name: string): string | undefined => reply.headers.get(name) ?? undefined
  return {
    statusCode: reply.status,
    headers: { 'content-type': header('content-type'), 'retry-after': header('retry-after') },
    body,
  }
}

function rawBody(source: RawEngineReply['body'], beforeEach: () => void): ReplyBody {
  if (source instanceof Readable) return pushed(source, beforeEach)
  const chunks = source instanceof Uint8Array ? [source].values() : source[Symbol.asyncIterator]()
  return pulled(
    () => chunks.next(),
    () => source instanceof Uint8Array || source.destroy(),
    beforeEach,
  )
}

/** A Node stream's events cost no promise for each chunk. */
function pushed(source: Readable, beforeEach: () => void): ReplyBody {
  const body = new ReplyBody({
    pause: () => source.pause(),
    resume: () => source.resume(),
    abort: () => source.destroy(),
  })
  const end = (error?: unknown): void => {
    beforeEach()
    body.end(error)
  }
  source.on('data', (chunk) => {
    beforeEach()
    body.push(chunk)
  })
  source.on('end', end).on('error', end)
  source.on('close', () => source.readableEnded || end(new Error('the stream was closed early')))
  return body
}

type Chunk = { value?: Uint8Array | undefined }

function pulled(next: () => Chunk | Promise<Chunk>, abort: () => unknown, beforeEach: () => void): ReplyBody {
  let paused: Promise<void> | undefined
  let resume = ignore
  const pause = (): void => {
    paused ??= new Promise((resolve) => {
      resume = () => {
        paused = undefined
        resolve()
      }
    })
  }
  const body = new ReplyBody({ pause, resume: () => resume(), abort })
  const pump = async (): Promise<void> => {
    for (let chunk = await next(); chunk.value && !body.ended; chunk = await next()) {
      beforeEach()
      body.push(chunk.value)
      if (paused) await paused
    }
  }
  pump()
    .finally(beforeEach)
    .then(
      () => body.end(undefined),
      (error) => body.end(error),
    )
  return body
}

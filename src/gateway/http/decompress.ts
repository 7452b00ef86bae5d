import type { Transform } from 'node:stream'
import zlib from 'node:zlib'
import { CachemeterError } from '../../errors.ts'

export type Decoder = (options: { chunkSize: number }) => Transform

const CHUNK_BYTES = 64 * 1024
const DECODERS: Record<string, Decoder | undefined> = {
  gzip: zlib.createGunzip,
  'x-gzip': zlib.createGunzip,
  deflate: zlib.createInflate,
  br: zlib.createBrotliDecompress,
  // Node has it from 22.15 on.
  zstd: (zlib as { createZstdDecompress?: Decoder }).createZstdDecompress,
}

/** Undefined for a body that is not compressed. */
export function decoderFor(contentEncoding: string | undefined): Decoder | undefined {
  const name = contentEncoding?.trim().toLowerCase()
  if (!name || name === 'identity') return undefined
  const decoder = Object.hasOwn(DECODERS, name) && DECODERS[name]
  if (decoder) return decoder
  const problem =
    name === 'zstd'
      ? 'content-encoding zstd needs the gateway to run on Node 22.15 or later. In Codex, set features.enable_request_compression = false'
      : 'content-encoding must be one of gzip, deflate, br and zstd'
  throw new CachemeterError('unsupported', problem, { status: 415 })
}

/** The pieces of a body, made off the event loop and no faster than they are taken. */
export async function* decompress(decoder: Decoder, body: Buffer): AsyncGenerator<Buffer> {
  try {
    yield* decoder({ chunkSize: CHUNK_BYTES }).end(body)
  } catch (cause) {
    throw new CachemeterError('invalid_request', 'body is not compressed as content-encoding says', {
      param: 'body',
      cause,
    })
  }
}

import { pipeline, Readable } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { CachemeterError, messageOf } from '../../errors.ts'
import { native } from '../../native/index.ts'

const CHUNK_BYTES = 256 * 1024
const GZIP = 0x1f
/** The first two bytes of a frame, and of the skippable frame that some tools write before it. */
const ZSTD = [0xb528, 0x2a50]

/** The compressed data cannot be read on from here. */
export class DamagedData extends Error {}

export function compressionOf(start: Buffer): 'gzip' | 'zstd' | undefined {
  if (start[0] === GZIP) return 'gzip'
  return start.length > 1 && ZSTD.includes(start.readUInt16LE()) ? 'zstd' : undefined
}

/** The chunks, decompressed if they need it. Each holds until the next is asked for. */
export async function* decompressed(chunks: AsyncGenerator<Buffer>): AsyncGenerator<Buffer> {
  const first = await chunks.next()
  if (first.done) return
  async function* all(): AsyncGenerator<Buffer> {
    try {
      yield first.value
      yield* chunks
    } finally {
      await chunks.return(undefined)
    }
  }
  const compression = compressionOf(first.value)
  if (!compression) return yield* all()
  try {
    yield* compression === 'gzip' ? gunzip(all()) : unzstd(all())
  } catch (cause) {
    if (cause instanceof CachemeterError) throw cause
    throw new DamagedData(`the ${compression} data is damaged: ${messageOf(cause)}`, { cause })
  }
}

async function* gunzip(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const stream = createGunzip({ chunkSize: CHUNK_BYTES })
  try {
    // A failure reaches the reader of the last stream, so the callback has nothing to do.
    yield* pipeline(Readable.from(chunks, { objectMode: false }), stream, () => {})
  } catch (error) {
    // The iterator drops what was unzipped before the failure, as in a log that is still being written.
    for (let left = stream.read(); left !== null; left = stream.read()) yield left
    throw error
  }
}

async function* unzstd(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const decoder = new native.ZstdDecoder()
  const output = Buffer.allocUnsafe(CHUNK_BYTES)
  let ended = false
  try {
    for await (let input of chunks) {
      for (let full = false; input.length > 0 || (full && !ended); ) {
        const { read, written, frameEnded } = decoder.decode(input, output)
        input = input.subarray(read)
        full = written === output.length
        ended = frameEnded
        yield output.subarray(0, written)
      }
    }
  } finally {
    decoder.close()
  }
  if (!ended) throw new Error('unexpected end of file')
}

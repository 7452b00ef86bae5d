import { pipeline, Readable } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { CachemeterError, messageOf } from '../../errors.ts'
import type { LogFile } from './file.ts'
import { type RawRecord, RecordSplitter } from './records.ts'

type OnBytes = ((count: number) => void) | undefined

const GZIP = 0x1f
/** The first byte of a UTF-16 byte order mark, which Windows PowerShell writes for `>`. */
const UTF_16 = [0xff, 0xfe]
const UNZIPPED_CHUNK_BYTES = 256 * 1024

/** A file's JSON objects, a chunk's worth at a time. `onZipped` is told if their offsets are not those of the file. */
export async function* recordsOf(log: LogFile, onBytes: OnBytes, onZipped: () => void): AsyncGenerator<RawRecord[]> {
  const splitter = new RecordSplitter(!/\.(json|har)(\.gz)?$/i.test(log.name))
  let first = true
  try {
    for await (const chunk of unzipped(log.chunks(), onBytes, onZipped)) {
      if (first && UTF_16.includes(chunk[0] as number)) {
        yield [{ line: 0, problem: 'this is UTF-16 text; save it as UTF-8' }]
        return
      }
      first = false
      yield splitter.push(chunk)
    }
  } catch (error) {
    if (error instanceof CachemeterError) throw error
    yield [{ line: 0, problem: `the gzip data is damaged: ${messageOf(error)}` }]
  }
  yield splitter.end()
}

async function* unzipped(
  chunks: AsyncGenerator<Buffer>,
  onBytes: OnBytes,
  onZipped: () => void,
): AsyncGenerator<Buffer> {
  const first = await chunks.next()
  async function* counted(): AsyncGenerator<Buffer> {
    try {
      for (let next = first; !next.done; next = await chunks.next()) {
        onBytes?.(next.value.length)
        yield next.value
      }
    } finally {
      await chunks.return(undefined)
    }
  }
  if (first.value?.[0] !== GZIP) return yield* counted()
  onZipped()
  const gunzip = createGunzip({ chunkSize: UNZIPPED_CHUNK_BYTES })
  try {
    // A failure reaches the reader of the last stream, so the callback has nothing to do.
    yield* pipeline(Readable.from(counted(), { objectMode: false }), gunzip, () => {})
  } catch (error) {
    // The iterator drops what was unzipped before the failure, as in a log that is still being written.
    for (let left = gunzip.read(); left !== null; left = gunzip.read()) yield left
    throw error
  }
}

import { availableParallelism } from 'node:os'
import type { PickedLines } from '#binding'
import { entryOf } from '../tally.ts'
import { type FileBlock, FileBlockReader } from './blocks.ts'
import type { ImportContext } from './context.ts'
import type { LogFile } from './file.ts'
import { FileScanner, type Scanned } from './file-scanner.ts'
import { Picker, type Picks } from './picker.ts'
import type { LogOptions } from './read.ts'

/** Some of a file's calls and problems. Their bytes hold until the next batch is asked for. */
export interface ScannedBatch {
  readonly file: LogFile
  readonly found: readonly Scanned[]
  /** How far all the files have been read. */
  readonly scanned: number
  /** Set in the last batch of a file in no known format. */
  readonly unknown?: FileScanner['unknown']
}

/** A block that may be on the thread pool, or with none the end of a file. */
interface ScanJob {
  readonly scanner: FileScanner
  readonly block?: FileBlock
  readonly picker?: Picker | undefined
  readonly picked?: Promise<PickedLines> | undefined
}

const JOBS_AHEAD = Math.min(4 * availableParallelism(), 32)

/** Reads files in order. Other threads pick the fields of later blocks while this one reads the calls of earlier ones. */
export async function* scanFiles(
  files: readonly LogFile[],
  options: LogOptions,
  context: ImportContext,
): AsyncGenerator<ScannedBatch> {
  const blocks = new FileBlockReader()
  const pickers = new Map<Picks, Picker>()
  const jobs: ScanJob[] = []
  let earlierFiles = 0

  async function* finishUntil(left: number): AsyncGenerator<ScannedBatch> {
    while (jobs.length > left) {
      const { scanner, block, picker, picked } = jobs.shift() as ScanJob
      const { file } = scanner
      if (block) {
        const found = picker && picked ? scanner.readPicked(block, picker, await picked) : scanner.read(block)
        yield { file, found, scanned: earlierFiles + (block.inPlace ? block.offset : 0) }
        blocks.release(block)
      } else {
        earlierFiles += file.size ?? 0
        for (const found of scanner.end()) yield { file, found, scanned: earlierFiles }
        if (scanner.unknown) yield { file, found: [], scanned: earlierFiles, unknown: scanner.unknown }
      }
    }
  }

  for (const file of files) {
    const scanner = new FileScanner(file, options, context)
    let picker: Picker | undefined
    for await (const block of blocks.read(file)) {
      const picks = block.offset === 0 && scanner.picksFor(block)
      if (picks) picker = entryOf(pickers, picks, () => new Picker(picks))
      jobs.push({ scanner, block, picker, picked: block.wholeLines ? picker?.pick(block.bytes) : undefined })
      yield* finishUntil(picker ? JOBS_AHEAD : 0)
      if (scanner.gaveUp) break
    }
    jobs.push({ scanner })
  }
  yield* finishUntil(0)
}

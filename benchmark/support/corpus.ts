import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { gunzipSync } from 'node:zlib'
import { type SampleConversation, sampleConversations } from '../../src/cli/bench/sample.ts'

export { requestsOf, type SampleConversation, SampleText } from '../../src/cli/bench/sample.ts'

export interface BenchmarkArguments {
  /** A folder of `.jsonl.gz` files with one Chat Completions body a line. */
  folder: string | undefined
  /** Run for a few seconds, only to see that the benchmark works. */
  quick: boolean
}

/** Reads `[FOLDER] [--quick]`. Flags with values of a benchmark's own must be written as `--name=value`. */
export function benchmarkArguments(): BenchmarkArguments {
  const { values, positionals } = parseArgs({ allowPositionals: true, strict: false })
  return { folder: positionals[0], quick: values.quick === true }
}

/** The lines of every `.jsonl.gz` file in a folder whose name starts with `prefix`. */
export function readLines(folder: string, prefix = ''): string[] {
  const files = readdirSync(folder).filter((name) => name.startsWith(prefix) && name.endsWith('.jsonl.gz'))
  if (files.length === 0) throw new Error(`${folder} holds no ${prefix}*.jsonl.gz file`)
  return files.sort().flatMap((name) =>
    gunzipSync(readFileSync(join(folder, name)))
      .toString()
      .trim()
      .split('\n'),
  )
}

/** The folder's conversations, or a generated stand-in without one. */
export function loadConversations({ folder, quick }: BenchmarkArguments): SampleConversation[] {
  if (!folder) return quick ? sampleConversations(4, 10) : sampleConversations(70, 30)
  const lines = readLines(folder).filter((_, index) => !quick || index % 40 === 0)
  return lines.map((line) => JSON.parse(line))
}

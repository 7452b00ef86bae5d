import { formatCount } from '../../html/format.ts'
import type { LeftOut } from '../bill/group.ts'

/** `#` stands for a plural's s. */
const REASONS = {
  duplicate: 'duplicate record#',
  wrapper: 'span# that only wrapped other calls',
  failed: 'failed call#',
  no_usage: 'call# logged without usage',
  other_work: 'call# for embeddings, images or other work that is not metered',
  logger_cache: "call# answered from the logger's own cache",
  no_call: 'record# with no call to a model',
  unfinished: 'half-written last line#',
  out_of_range: 'call# outside --from and --to',
  repeated_file: 'file# or folder# given twice',
  tool_file: "file# saved by an agent's tools",
  unjoined_body: 'Bedrock body file# whose log record is missing',
  unknown_file: 'file# in no known format',
}
export type LeftOutReason = keyof typeof REASONS

/** Counts the records of a log that are in no figure. */
export class LeftOutCounts {
  readonly #counts = new Map<LeftOutReason, { count: number; example: string | undefined }>()

  add(reason: LeftOutReason, count = 1, example?: string): void {
    const known = this.#counts.get(reason)
    if (known) known.count += count
    else if (count > 0) this.#counts.set(reason, { count, example })
  }

  list(): LeftOut[] {
    return Object.entries(REASONS).flatMap(([reason, words]) => {
      const { count, example } = this.#counts.get(reason as LeftOutReason) ?? {}
      if (!count) return []
      const description = `${formatCount(count)} ${words.replaceAll('#', count === 1 ? '' : 's')}`
      return [{ reason, count, description: example ? `${description}, such as ${example}` : description }]
    })
  }
}

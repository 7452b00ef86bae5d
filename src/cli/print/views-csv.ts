import { type CsvCell, csvHeader, csvLines, csvText } from '../../html/csv.ts'
import type { Group, GroupName } from '../../replay/bill/group.ts'

const isoTime = (at: number | null): CsvCell => (at === null ? null : new Date(at).toISOString())

/** Named as in `usage --csv`. */
const COLUMNS: Record<string, (row: Group) => CsvCell> = {
  calls: (row) => row.requests,
  unpriced_calls: (row) => row.unpriced,
  input_tokens: (row) => row.input,
  cache_read_tokens: (row) => row.cacheRead,
  cache_write_tokens: (row) => row.cacheWrite,
  output_tokens: (row) => row.output,
  cost_usd: (row) => row.cost,
  cost_without_cache_usd: (row) => row.costWithoutCache,
  miss_cost_usd: (row) => row.missCost,
  first_call: (row) => isoTime(row.first),
  last_call: (row) => isoTime(row.last),
}

export function groupsCsv(groups: readonly Group[], by: readonly GroupName[]): string {
  const rows = groups.map((row) => [
    ...by.map((name) => csvText(row[name])),
    ...Object.values(COLUMNS).map((cell) => cell(row)),
  ])
  return csvHeader([...by, ...Object.keys(COLUMNS)]) + csvLines(rows)
}

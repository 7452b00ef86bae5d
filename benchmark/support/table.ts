import { percentile } from '../../src/cli/bench/statistics.ts'
import { formatTable, print } from '../../src/cli/print/output.ts'

/** One side of a comparison, measured several times. */
export interface Measured {
  name: string
  unit: string
  /** Empty for a peer that is not installed. */
  samples: readonly number[]
}

export interface Row {
  work: string
  ours: Measured
  /** With one, the row shows the ratio of the medians, ours over theirs. */
  against?: Measured
}

export function median(samples: readonly number[]): number {
  return percentile(samples, 0.5)
}

const figure = (value: number): string => value.toLocaleString('en-US', { maximumSignificantDigits: 3 })

/** The median, with half the range between the quartiles. */
function describe({ name, unit, samples }: Measured): string {
  if (samples.length === 0) return `${name}: absent`
  const spread = (percentile(samples, 0.75) - percentile(samples, 0.25)) / 2 / median(samples)
  const margin = samples.length > 1 ? ` ±${Math.round(spread * 100)}%` : ''
  return `${name && `${name}: `}${figure(median(samples))} ${unit}${margin}`
}

export function printRows(title: string, rows: readonly Row[]): void {
  const cells = rows.map(({ work, ours, against }) => {
    const value = median(ours.samples) / (against ? median(against.samples) : 1)
    const ratio = against && !Number.isNaN(value) ? `${figure(value)} x` : ''
    return [work, describe(ours), against ? describe(against) : '', ratio]
  })
  print(`\n${title}\n${formatTable(['Work', 'Ours', 'Against', 'Ratio'], cells, 3)}`)
}

// A cause as it is shown to someone who has the requests: with excerpts, money and advice.
import type { Receipt } from '../../billing/receipt.ts'
import type { Policy } from '../../cache/policy.ts'
import { adviceFor } from '../advice.ts'
import type { Difference } from '../compare/difference.ts'
import { lostCostOf } from '../lost-cost.ts'
import type { Miss, Range } from '../miss.ts'
import type { Diagnosis } from './diagnose.ts'

type Excerpts = Pick<Miss, 'before' | 'after' | 'changed'>

export const NOWHERE = { path: null, offset: null, before: null, after: null, changed: null } as const

const CONTEXT = 40
const MAX_CHANGE = 80

export function describeMiss(diagnosis: Diagnosis, receipt: Pick<Receipt, 'tokens' | 'rates'>, policy: Policy): Miss {
  const { cause, path, offset, lostTokens, differences, advice } = diagnosis
  const [first] = differences
  const { before, after, changed } = first ? excerptsOf(first) : NOWHERE
  const fix = advice?.() ?? adviceFor(first ?? { cause }, policy)
  return { cause, path, offset, before, after, changed, lostTokens, lostCost: lostCostOf(receipt, lostTokens), fix }
}

/** The text around a difference in each request. */
export function excerptsOf({ texts, change }: Pick<Difference, 'texts' | 'change'>): Excerpts {
  const ranges: [Range, Range] = !change
    ? fromFirstDifference(...texts)
    : change.kind === 'key_order'
      ? [
          [change.at[0], change.before[1]],
          [change.at[1], change.after[1]],
        ]
      : [change.before, change.after]
  const [earlier, later] = [excerpt(texts[0], ranges[0]), excerpt(texts[1], ranges[1])]
  return { before: earlier.text, after: later.text, changed: { before: earlier.range, after: later.range } }
}

/** Short texts are shown whole. Long ones may open alike for longer than an excerpt. */
function fromFirstDifference(before: string, after: string): [Range, Range] {
  let same = 0
  while (same < before.length && before[same] === after[same]) same++
  const start = same < CONTEXT ? 0 : same
  return [
    [start, before.length],
    [start, after.length],
  ]
}

function excerpt(text: string, [start, end]: Range): { text: string; range: Range } {
  const cut = end - start > MAX_CHANGE
  const lead = `${start > CONTEXT ? '…' : ''}${text.slice(Math.max(0, start - CONTEXT), start)}`
  const changed = text.slice(start, cut ? start + MAX_CHANGE : end)
  const trail = cut ? '…' : `${text.slice(end, end + CONTEXT)}${end + CONTEXT < text.length ? '…' : ''}`
  // The copy lets go of the whole prompt, which a slice would keep alive, and mends a pair that was cut in half.
  return { text: Buffer.from(lead + changed + trail).toString(), range: [lead.length, lead.length + changed.length] }
}

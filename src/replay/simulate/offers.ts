// Which fixes are offered: those that a replay shows to pay.
import { subtractAmounts } from '../../billing/money.ts'
import { formatCount, formatDollars } from '../../html/format.ts'
import type { Family } from '../findings/families.ts'
import type { Fixable } from '../findings/findings.ts'
import type { Finding, FixStep, Outcome } from '../report/report.ts'
import type { Trials } from './trials.ts'
import type { WhatIf } from './what-if.ts'

/** Each takes a cache of its own and may take a further hashing of the log. */
const MAX_FIXES = 8
/** Each reads the log once more. */
const MAX_RETRIALS = 3
const CAUTION = 'This changes what the model reads, so check its answers.'

interface Gain {
  /** Null where none of the requests has a price. */
  readonly cost: string | null
  readonly tokens: number
}

/** The fixes that are offered, with the replay that measured them. They are the first of its fixes, less any that do nothing. */
export interface Offers {
  readonly fixes: readonly Fixable[]
  readonly trials: Trials
}

/** The fixes to replay, in turn. Lifetimes and dropped markers come last, since the others decide whether they pay. */
export function fixesToTry(findings: readonly Fixable[]): Fixable[] {
  const late = ({ finding }: Fixable): number => Number(finding.cause === 'expired' || finding.cause === 'never_read')
  return findings
    .filter(({ remedies }) => remedies.size > 0)
    .slice(0, MAX_FIXES)
    .sort((a, b) => late(a) - late(b))
}

function gainOf(before: WhatIf, after: WhatIf, families: readonly Family[]): Gain {
  const [a, b] = [before, after].map((cache) => cache.total(families)?.outcome())
  return {
    cost: a?.cost && b?.cost ? subtractAmounts(a.cost, b.cost) : null,
    tokens: (a?.billed ?? 0) - (b?.billed ?? 0),
  }
}

/** Money decides, and tokens where that is the same or there is no price. */
const signOf = ({ cost, tokens }: Gain): number => Math.sign(Number(cost) || tokens)
const lastOf = ({ asItIs, steps }: Trials, count = steps.length): WhatIf => steps[count - 1] ?? asItIs
const gainAt = (trials: Trials, step: number, families: readonly Family[]): Gain =>
  gainOf(lastOf(trials, step), lastOf(trials, step + 1), families)
const overlap = (a: Fixable, b: Fixable): boolean => [...a.remedies.keys()].some((family) => b.remedies.has(family))

/** Leaves out each fix that costs money, unless the whole saves more with it than without. */
export async function chooseFixes(
  first: Trials,
  families: readonly Family[],
  retry: (fixes: readonly Fixable[]) => Promise<Trials>,
): Promise<Offers> {
  const refused = new Map<Fixable, Gain>()
  const needed = new Set<Fixable>()
  let trials = first
  /** Without the fixes at the end that save nothing. */
  const useful = (tried: Trials): number =>
    tried.fixes.findLastIndex((_, step) => signOf(gainAt(tried, step, families)) > 0) + 1
  for (let retrials = 0; retrials < MAX_RETRIALS; retrials++) {
    const kept = trials.fixes.slice(0, useful(trials))
    const step = kept.findIndex((fix, at) => !needed.has(fix) && signOf(gainAt(trials, at, families)) < 0)
    const costly = kept[step]
    if (!costly) break
    const without = await retry(trials.fixes.toSpliced(step, 1))
    const gain = signOf(gainOf(lastOf(trials, kept.length), lastOf(without, useful(without)), families))
    // Two fixes may move the same line, and both faults are real.
    if (gain < 0 || (gain === 0 && [...costly.remedies.values()].some((one) => one.changesPrompt))) needed.add(costly)
    else {
      refused.set(costly, gainAt(trials, step, families))
      trials = without
    }
  }

  const gains = trials.fixes.map((_, step) => gainAt(trials, step, families))
  const count = signOf(gainOf(trials.asItIs, lastOf(trials, useful(trials)), families)) > 0 ? useful(trials) : 0
  const pays = (step: number): boolean => step < count && signOf(gains[step] as Gain) !== 0
  const fixes = trials.fixes.filter((fix, step) =>
    trials.fixes.some((later, at) => at >= step && pays(at) && overlap(fix, later)),
  )
  for (const [step, fix] of trials.fixes.entries()) {
    if (fixes.includes(fix)) offer(fix, gains[step] as Gain)
    else refused.set(fix, gains[step] as Gain)
  }
  for (const [fix, gain] of refused) refuse(fix.finding, gain, fixes.find((other) => overlap(fix, other))?.finding)
  return { fixes, trials }
}

function offer({ finding, remedies }: Fixable, { cost, tokens }: Gain): void {
  const [largest] = [...remedies].sort(([a], [b]) => b.input - a.input)
  if (!largest) return
  const [family, remedy] = largest
  finding.fix = `${remedy.describe(family.shape)}${remedy.changesPrompt ? ` ${CAUTION}` : ''}`
  finding.saving = finding.lostCost === null ? null : cost
  finding.savedTokens = tokens
}

function refuse(finding: Finding, gain: Gain, beside: Finding | undefined): void {
  const extra = Number(gain.cost) ? formatDollars(-Number(gain.cost)) : `${formatCount(-gain.tokens)} tokens`
  finding.actionable = false
  const instead = beside ? `fix ${beside.cause} instead` : 'it pays as it is'
  if (signOf(gain) < 0) finding.fix = `None: ${instead}. Replayed, the usual fix costs ${extra} more.`
  else
    finding.fix = beside
      ? `Nothing more, once ${beside.cause} is fixed.`
      : 'None: replayed, the usual fix saves nothing here.'
}

/** The log as it is, and then with each fix that is offered. Empty if none is. */
export function stepsOf(
  { fixes, trials }: Offers,
  findings: readonly Finding[],
  families: readonly Family[],
): FixStep[] {
  const outcomeOf = (cache: WhatIf): Outcome => cache.total(families)?.outcome() as Outcome
  const steps = fixes.map((fix) => ({
    finding: findings.indexOf(fix.finding),
    ...outcomeOf(lastOf(trials, trials.fixes.indexOf(fix) + 1)),
  }))
  return steps.length === 0 ? [] : [{ finding: null, ...outcomeOf(trials.asItIs) }, ...steps]
}

/** The log with all that is offered. */
export function fixedLog({ fixes, trials }: Offers): WhatIf {
  return lastOf(trials, trials.fixes.indexOf(fixes.at(-1) as Fixable) + 1)
}

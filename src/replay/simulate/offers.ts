// Which fixes are offered: those that a replay shows to pay.

import { subtractAmounts } from '../../billing/money.ts'
import { formatCount, formatDollars } from '../../html/format.ts'
import type { PromptCluster } from '../findings/clusters.ts'
import type { FixableFinding } from '../findings/findings.ts'
import type { Fix } from '../fixes/fix.ts'
import type { Finding, FixStep, Outcome } from '../report/report.ts'
import type { FixSimulation } from './fix-simulation.ts'
import type { SimulatedCache } from './simulated-cache.ts'

/** Each takes a cache of its own and may take a further hashing of the log. */
const MAX_SIMULATED = 8
/** Each reads the log once more. */
const MAX_RETRIES = 3
const CAUTION = 'This changes what the model reads, so check its answers.'
/** Their fixes are all that could be done. Any other fix is our guess, and its failure leaves the loss to be mended. */
const HAS_ONE_FIX: readonly Finding['cause'][] = [
  'expired',
  'never_read',
  'below_minimum',
  'no_marker',
  'marker_too_early',
  'marker_on_varying_part',
]

interface Gain {
  /** Null where none of the requests has a price. */
  readonly cost: string | null
  readonly tokens: number
}

/** The findings whose fixes are offered, with the simulation that measured them. They are its first, less any that do nothing. */
export interface Offers {
  readonly offered: readonly FixableFinding[]
  readonly simulation: FixSimulation
}

/** The fixes to replay, in turn. Lifetimes and dropped markers come last, since the others decide whether they pay. */
export function fixesToTry(findings: readonly FixableFinding[]): FixableFinding[] {
  const late = ({ finding }: FixableFinding): number =>
    Number(finding.cause === 'expired' || finding.cause === 'never_read')
  return findings
    .filter(({ fixes }) => fixes.size > 0)
    .slice(0, MAX_SIMULATED)
    .sort((a, b) => late(a) - late(b))
}

function gainOf(before: SimulatedCache, after: SimulatedCache, clusters: readonly PromptCluster[]): Gain {
  const [a, b] = [before, after].map((cache) => cache.total(clusters)?.outcome())
  return {
    cost: a?.cost && b?.cost ? subtractAmounts(a.cost, b.cost) : null,
    tokens: (a?.billed ?? 0) - (b?.billed ?? 0),
  }
}

/** Money decides, and tokens where that is the same or there is no price. */
const signOf = ({ cost, tokens }: Gain): number => Math.sign(Number(cost) || tokens)
const overlap = (a: FixableFinding, b: FixableFinding): boolean =>
  [...a.fixes.keys()].some((cluster) => b.fixes.has(cluster))

/** Leaves out each fix that costs money, unless the whole saves more with it than without. */
export async function chooseFixes(
  first: FixSimulation,
  clusters: readonly PromptCluster[],
  retry: (findings: readonly FixableFinding[]) => Promise<FixSimulation>,
): Promise<Offers> {
  const refused = new Map<FixableFinding, Gain>()
  const needed = new Set<FixableFinding>()
  const gainAt = (tried: FixSimulation, step: number): Gain =>
    gainOf(tried.after(step), tried.after(step + 1), clusters)
  /** Without the fixes at the end that save nothing. */
  const useful = (tried: FixSimulation): number =>
    tried.findings.findLastIndex((_, step) => signOf(gainAt(tried, step)) > 0) + 1
  let simulation = first
  for (let retries = 0; retries < MAX_RETRIES; retries++) {
    const kept = simulation.findings.slice(0, useful(simulation))
    const step = kept.findIndex(
      (one, at) => !needed.has(one) && signOf(gainAt(simulation, at)) < 0 && !isNeeded(simulation, at, clusters),
    )
    const costly = kept[step]
    if (!costly) break
    const without = await retry(simulation.findings.toSpliced(step, 1))
    const gain = signOf(gainOf(simulation.after(kept.length), without.after(useful(without)), clusters))
    // Two fixes may move the same line, and both faults are real.
    if (gain < 0 || (gain === 0 && [...costly.fixes.values()].some((fix) => fix.changesPrompt))) needed.add(costly)
    else {
      refused.set(costly, gainAt(simulation, step))
      simulation = without
    }
  }

  const { findings } = simulation
  const gains = findings.map((_, step) => gainAt(simulation, step))
  const count =
    signOf(gainOf(simulation.asItIs, simulation.after(useful(simulation)), clusters)) > 0 ? useful(simulation) : 0
  const pays = (step: number): boolean => step < count && signOf(gains[step] as Gain) !== 0
  const offered = findings.filter((one, step) =>
    findings.some((later, at) => at >= step && pays(at) && overlap(one, later)),
  )
  for (const [step, one] of findings.entries()) {
    if (offered.includes(one)) offer(one, gains[step] as Gain)
    else refused.set(one, gains[step] as Gain)
  }
  for (const [one, gain] of refused)
    refuse(
      one.finding,
      gain,
      offered.filter((other) => overlap(one, other)).map(({ finding }) => finding),
    )
  return { offered, simulation }
}

/**
 * A move adds a few tokens, and pays once the later fixes are made. Where those then read most of what its cause lost,
 * they could not have done so without it, which spares a reading of the log.
 */
function isNeeded(simulation: FixSimulation, step: number, clusters: readonly PromptCluster[]): boolean {
  const { finding, fixes } = simulation.findings[step] as FixableFinding
  if (![...fixes.values()].some((fix) => fix.changesPrompt)) return false
  const own = clusters.filter((cluster) => fixes.has(cluster))
  const unread = (count: number): number => {
    const outcome = simulation.after(count).total(own)?.outcome()
    return outcome ? outcome.input - outcome.cacheRead : 0
  }
  return 2 * unread(simulation.findings.length) < finding.lostTokens
}

function offer({ finding, fixes, shown }: FixableFinding, { cost, tokens }: Gain): void {
  // The advice names paths, which must be those of the example beside it.
  const [cluster, fix] = [...fixes].find(([one]) => one === shown) ?? ([...fixes][0] as [PromptCluster, Fix])
  finding.fix = `${fix.describe(cluster.shape)}${fix.changesPrompt ? ` ${CAUTION}` : ''}`
  finding.saving = finding.lostCost === null ? null : cost
  finding.savedTokens = tokens
}

/** `beside` are the findings of the same requests whose fixes are offered. */
function refuse(finding: Finding, gain: Gain, beside: readonly Finding[]): void {
  const hasOneFix = HAS_ONE_FIX.includes(finding.cause)
  const other = hasOneFix ? beside[0] : beside.find(({ path }) => path === finding.path)
  // Sending every tool to every request may cost more than the misses that it prevents.
  const isDearer =
    signOf(gain) < 0 && (hasOneFix || (finding.cause === 'tools_changed' && /^\w+\[\d+\]$/.test(finding.path ?? '')))
  if (!isDearer && !other && !hasOneFix) return
  finding.actionable = false
  const extra = Number(gain.cost) ? formatDollars(-Number(gain.cost)) : `${formatCount(-gain.tokens)} tokens`
  const instead = other ? `fix ${other.cause} instead` : 'the misses are cheaper than their fix'
  if (isDearer) finding.fix = `None: ${instead}. In a replay of the log, the usual fix costs ${extra} more.`
  else
    finding.fix = other
      ? `Nothing more, once ${other.cause} is fixed.`
      : 'None: in a replay of the log, the usual fix saves nothing.'
}

/** The log as it is, and then with each fix that is offered. Empty if none is. */
export function stepsOf(
  { offered, simulation }: Offers,
  findings: readonly Finding[],
  clusters: readonly PromptCluster[],
): FixStep[] {
  const outcomeOf = (cache: SimulatedCache): Outcome => cache.total(clusters)?.outcome() as Outcome
  const steps = offered.map((one) => ({
    finding: findings.indexOf(one.finding),
    ...outcomeOf(simulation.after(simulation.findings.indexOf(one) + 1)),
  }))
  return steps.length === 0 ? [] : [{ finding: null, ...outcomeOf(simulation.asItIs) }, ...steps]
}

/** The log with all that is offered. */
export function fixedLog({ offered, simulation }: Offers): SimulatedCache {
  return simulation.after(simulation.findings.indexOf(offered.at(-1) as FixableFinding) + 1)
}

import { subtractAmounts } from '../billing/money.ts'
import type { ListedMeter } from '../providers/listed-meter.ts'
import type { Family } from './families.ts'
import type { Fixable } from './findings.ts'
import type { Choice, FamilyReport, Finding, FixStep, ModelComparison, Outcome } from './report/report.ts'
import type { Trials } from './trials.ts'

/** Each takes a cache of its own and may take a further hashing of the log. */
const MAX_FIXES = 8
const MAX_FAMILIES_SHOWN = 20
/** A difference beyond these is no reason to change anything. */
const TELLING_DIGITS = 3

/** The fixes to replay, in turn. Lifetimes and dropped markers come last, since the others decide whether they pay. */
export function fixesToTry(findings: readonly Fixable[]): Fixable[] {
  const late = ({ finding }: Fixable): number => Number(finding.cause === 'expired' || finding.cause === 'never_read')
  return findings
    .filter(({ remedies }) => remedies.size > 0)
    .slice(0, MAX_FIXES)
    .sort((a, b) => late(a) - late(b))
}

/** Also gives each finding that was tried its `saving`. */
export function measureFixes(trials: Trials, tried: Fixable[], findings: Finding[], families: Family[]): FixStep[] {
  const baseline = trials.asItIs.total(families)
  if (!baseline || tried.length === 0) return []
  const steps: FixStep[] = [{ finding: null, ...baseline.outcome() }]
  for (const [step, { finding }] of tried.entries()) {
    const outcome = trials.steps[step]?.total(families)?.outcome() as Outcome
    const before = steps[step]?.cost ?? null
    finding.saving = before && outcome.cost && finding.lostCost && subtractAmounts(before, outcome.cost)
    steps.push({ finding: findings.indexOf(finding), ...outcome })
  }
  return steps
}

/** The cheapest first. Of two that cost the same, the model's own policy and the shorter lifetime come first. */
function setupsFor(trials: Trials, families: Family[], model: string, listed: ListedMeter): ModelComparison['setups'] {
  const { preset } = listed.meter.model(model).policy
  const hosted = listed.isHosted(model)
  const size = ({ cost, billed }: Outcome): number => Number(Number(cost ?? billed).toPrecision(TELLING_DIGITS))
  return trials.setups
    .flatMap(({ cache, ...setup }) => {
      const outcome = cache.total(families)?.outcome()
      return outcome ? { ...setup, ...outcome, available: setup.policy === preset || !hosted } : []
    })
    .sort((a, b) => size(a) - size(b) || Number(b.policy === preset) - Number(a.policy === preset))
}

function cheapestOf(setups: ModelComparison['setups'], family: Family): Choice | null {
  const found = setups.find((setup) => setup.available)
  if (!found) return null
  const { available: _, ...setup } = found
  const end = setup.placement === 'shared-prefix' ? family.fixedEnd : undefined
  const marksHead = setup.placement !== null && setup.placement !== 'none' && setup.placement !== 'newest-turn'
  return { ...setup, path: end?.path ?? (marksHead ? family.headPath : null), offset: end?.split?.offset ?? null }
}

const byInput = (a: Family, b: Family): number => b.input - a.input

export function compareSetups(
  trials: Trials,
  families: Family[],
  model: string,
  listed: ListedMeter,
): ModelComparison[] {
  const own = families.filter((family) => family.model === model).sort(byInput)
  const setups = setupsFor(trials, own, model, listed)
  const cheapest = own[0] && cheapestOf(setups, own[0])
  return cheapest ? [{ model, setups, cheapest }] : []
}

export function describeFamilies(trials: Trials, families: Family[], listed: ListedMeter): FamilyReport[] {
  return families
    .toSorted(byInput)
    .slice(0, MAX_FAMILIES_SHOWN)
    .map((family) => {
      const { model, opening, requests, input, cacheRead } = family
      const typical = Math.round(input / requests)
      const fixedTokens = Math.min(family.fixedTokens, typical)
      const cheapest = cheapestOf(setupsFor(trials, [family], model, listed), family)
      return { model, opening, requests, fixedTokens, varyingTokens: typical - fixedTokens, input, cacheRead, cheapest }
    })
}

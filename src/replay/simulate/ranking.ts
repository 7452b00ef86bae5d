import type { ListedMeter } from '../../providers/listed-meter.ts'
import type { PromptCluster } from '../findings/clusters.ts'
import type { Choice, FamilyReport, Finding, ModelComparison, Outcome } from '../report/report.ts'
import { fixedLog, type Offers } from './offers.ts'
import type { Setups } from './setups.ts'

const MAX_CLUSTERS_SHOWN = 20
/** A difference beyond these is no reason to change anything. */
const TELLING_DIGITS = 3

const sizeOf = ({ cost, billed }: Outcome): number => Number(Number(cost ?? billed).toPrecision(TELLING_DIGITS))
const byInput = (a: PromptCluster, b: PromptCluster): number => b.input - a.input

function clustersShown(clusters: readonly PromptCluster[]): PromptCluster[] {
  return clusters.toSorted(byInput).slice(0, MAX_CLUSTERS_SHOWN)
}

/** Ranks the ways to cache, for each model and each cluster. */
export class SetupRanking {
  readonly #setups: Setups
  readonly #offers: Offers
  readonly #listed: ListedMeter

  constructor(setups: Setups, offers: Offers, listed: ListedMeter) {
    this.#setups = setups
    this.#offers = offers
    this.#listed = listed
  }

  compare(model: string, clusters: readonly PromptCluster[], findings: readonly Finding[]): ModelComparison[] {
    const own = clusters.filter((cluster) => cluster.model === model).sort(byInput)
    const asItIs = this.#offers.simulation.asItIs.total(own)?.outcome()
    if (!asItIs || !own[0]) return []
    const fixes = this.#offers.offered.filter((one) => own.some((cluster) => one.fixes.has(cluster)))
    const fixed = fixes.length > 0 ? fixedLog(this.#offers).total(own)?.outcome() : undefined
    const withFixes = fixed ? { findings: fixes.map(({ finding }) => findings.indexOf(finding)), ...fixed } : null
    const setups = this.#rank(own, model)
    return [{ model, asItIs, withFixes, setups, cheapest: cheapestOf(setups, own[0], asItIs) }]
  }

  describe(clusters: readonly PromptCluster[]): FamilyReport[] {
    return clustersShown(clusters).map((cluster) => {
      const { model, opening, requests, input, cacheRead } = cluster
      const typical = Math.round(input / requests)
      const fixedTokens = Math.min(cluster.fixedTokens, typical)
      const asItIs = this.#offers.simulation.asItIs.total([cluster])?.outcome()
      const cheapest = asItIs ? cheapestOf(this.#rank([cluster], model), cluster, asItIs) : null
      return {
        model,
        opening,
        requests,
        fixedTokens,
        varyingTokens: typical - fixedTokens,
        input,
        cacheRead,
        cheapest,
      }
    })
  }

  /** The cheapest first. Of two that cost the same, the model's own policy and the shorter lifetime come first. */
  #rank(clusters: readonly PromptCluster[], model: string): ModelComparison['setups'] {
    const { preset } = this.#listed.meter.model(model).policy
    const hosted = this.#listed.models.isHosted(model)
    return this.#setups
      .of(model)
      .flatMap(({ cache, ...setup }) => {
        const outcome = cache.total(clusters)?.outcome()
        return outcome ? { ...setup, ...outcome, available: setup.policy === preset || !hosted } : []
      })
      .sort((a, b) => sizeOf(a) - sizeOf(b) || Number(b.policy === preset) - Number(a.policy === preset))
  }
}

function cheapestOf(setups: ModelComparison['setups'], cluster: PromptCluster, asItIs: Outcome): Choice | null {
  const found = setups.find((setup) => setup.available)
  if (!found || sizeOf(found) > sizeOf(asItIs)) return null
  const { available: _, ...setup } = found
  const end = setup.placement === 'shared-prefix' ? cluster.shape.end : undefined
  const marksHead = setup.placement !== null && setup.placement !== 'none' && setup.placement !== 'newest-turn'
  return { ...setup, path: end?.path ?? (marksHead ? cluster.headPath : null), offset: end?.split?.offset ?? null }
}

import Big from 'big.js'
import { type Diagnosis, isInText, isOfCache, NOWHERE } from '../../misses/diagnose.ts'
import { isMechanical } from '../../misses/difference.ts'
import type { Pairing } from '../../misses/finder.ts'
import type { Seen } from '../../misses/seen.ts'
import { dropMarkers } from '../fixes/markers.ts'
import { remedyFor } from '../fixes/remedies.ts'
import type { Remedy } from '../fixes/remedy.ts'
import type { Finding } from '../report/report.ts'
import { addCosts, entryOf } from '../tally.ts'
import type { Family } from './families.ts'
import { Shortenings } from './shortenings.ts'
import { unreadOf, type Writes } from './writes.ts'

/** A finding, with its fix for each family that has one. */
export interface Fixable {
  readonly finding: Finding
  readonly remedies: Map<Family, Remedy>
}

/** A finding within one family. `worst` is what its example lost. */
interface Share {
  readonly finding: Finding
  worst: number
  /** Whether each miss was between two conversations, and at a value or an order that passages can have by chance. */
  mayBeChance?: boolean
  readonly inMessages?: boolean
  readonly remedy: Remedy | undefined
}

const MAX_PLACES = 500
/** Some remedies hold a prompt. */
const MAX_REMEDIES = 256
/** A conversation's last write is never read, and that is no fault. */
const MIN_UNREAD_SHARE = 0.9
/** As a share of its family's input. */
const MIN_VARYING_LOSS = 0.1
const MAX_CHANCE_SHARE = 0.15
const UNMEASURED = { saving: null, savedTokens: null } as const
const PAYS_AS_IT_IS = 'None: it pays as it is. The shorter history saves more on later turns than the miss costs.'

/** Groups misses by cause and place. */
export class Findings {
  readonly #groups = new Map<string, Map<Family, Share>>()
  readonly #shortenings = new Shortenings()
  #remedies = 0

  add(pairing: Pairing, family: Family, example: Finding['example']): void {
    const { seen, comparison, diagnoses } = pairing
    this.#shortenings.add(pairing, family)
    for (const diagnosis of diagnoses) {
      const { miss } = diagnosis
      const shares = entryOf(this.#groups, this.#keyOf(diagnosis, seen), () => new Map())
      const share = entryOf(shares, family, () => {
        const remedy = comparison && this.#remedies < MAX_REMEDIES ? remedyFor(diagnosis, comparison) : undefined
        if (remedy?.changesPrompt) this.#remedies++
        const { cause } = miss as Pick<Finding, 'cause'>
        const sums = { requests: 0, lostTokens: 0, lostCost: null, ...UNMEASURED, actionable: !isOfCache(miss.cause) }
        return {
          finding: { ...miss, cause, ...sums, models: [family.model], example },
          worst: 0,
          remedy,
          inMessages: diagnosis.differences[0]?.section === 'messages',
        }
      })
      absorb(share, { ...share.finding, ...(miss as Partial<Finding>), requests: 1, example }, miss.lostTokens)
      share.mayBeChance =
        (share.mayBeChance ?? true) && comparison?.continues === false && diagnosis.differences.some(isMechanical)
      if (comparison) share.remedy?.learn?.(diagnosis, comparison)
    }
  }

  /** The costliest first. */
  finish(writes: readonly Writes[]): Fixable[] {
    const explained = new Set<Family>()
    const found = [...this.#groups.values()].flatMap((shares) => {
      const kept = [...shares].filter(
        ([family, share]) => matters(share.finding, family) && !this.#isChance(share, family),
      )
      // Where the prefix only expires, it may be cheapest not to write it.
      for (const [family, { finding }] of kept)
        if (family.opening !== null && finding.cause !== 'expired') explained.add(family)
      const paid = kept.length > 0 && kept.every(([family, { finding }]) => this.#shortenings.payFor(finding, family))
      const merged = merge(kept)
      for (const { finding } of paid ? merged : []) Object.assign(finding, { fix: PAYS_AS_IT_IS, actionable: false })
      return merged
    })
    const wasted = [false, true].flatMap((inMessages) =>
      merge(
        writes
          .filter((one) => one.marker.inMessages === inMessages && !explained.has(one.family))
          .flatMap((one) => neverRead(one).map((share): [Family, Share] => [one.family, share])),
      ),
    )
    const all = [...found, ...wasted]
    const priced = all.every(({ finding }) => finding.lostCost !== null)
    return all.sort(({ finding: a }, { finding: b }) => byLoss(a, b, priced))
  }

  /** Two retrieved passages may differ first at a date. A real fault comes with a good share of the conversations. */
  #isChance({ mayBeChance, inMessages, finding }: Share, family: Family): boolean {
    const conversations = family.requests - family.followUps
    if (!mayBeChance || family.opening === null || finding.requests >= MAX_CHANCE_SHARE * conversations) return false
    const isVarying = (other: Finding | undefined): boolean =>
      other?.path === finding.path && other.requests > finding.requests
    return inMessages || [...this.#groups.values()].some((shares) => isVarying(shares.get(family)?.finding))
  }

  #keyOf({ miss, differences: [difference] }: Diagnosis, after: Seen): string {
    if (!difference) return miss.cause
    const exact = `${miss.cause} ${miss.path}`
    const hasPlace = isInText(after, difference) && (this.#groups.size < MAX_PLACES || this.#groups.has(exact))
    return hasPlace ? exact : `${miss.cause} ${difference.section} ${difference.detail}`
  }
}

/** Every conversation is short at first, and opens with its own task. That matters only where many get no further. */
function matters({ cause, requests, lostTokens }: Finding, family: Family): boolean {
  if (cause === 'below_minimum') return requests * 2 >= family.requests
  return cause !== 'varying_prefix' || lostTokens >= MIN_VARYING_LOSS * family.input
}

/** By tokens, unless all have a price. Causes that stop the same requests lose the same, and stay in prompt order. */
function byLoss(a: Finding, b: Finding, priced: boolean): number {
  return (priced && new Big(b.lostCost ?? 0).cmp(a.lostCost ?? 0)) || b.lostTokens - a.lostTokens
}

function absorb(into: Share, more: Finding, worst: number): void {
  const { requests, lostTokens, lostCost, models } = into.finding
  Object.assign(into.finding, worst > into.worst && more, {
    requests: requests + more.requests,
    lostTokens: lostTokens + more.lostTokens,
    lostCost: addCosts(lostCost, more.lostCost),
    models: [...new Set([...models, ...more.models])],
  })
  into.worst = Math.max(into.worst, worst)
}

function merge(shares: readonly [Family, Share][]): Fixable[] {
  const [first, ...rest] = shares.map(([, share]) => share)
  if (!first) return []
  for (const { finding, worst } of rest) absorb(first, finding, worst)
  const remedies = new Map(shares.flatMap(([family, { remedy }]) => (remedy ? [[family, remedy] as const] : [])))
  return [{ finding: first.finding, remedies }]
}

function neverRead(writes: Writes): Share[] {
  const { writes: requests, tokens, extraCost } = unreadOf([writes])
  if (tokens < MIN_UNREAD_SHARE * writes.tokens || Number(extraCost ?? 1) <= 0) return []
  const { inMessages, implicit, path, example } = writes.marker
  const remedy = dropMarkers(inMessages, implicit)
  const finding: Finding = {
    cause: 'never_read',
    ...NOWHERE,
    path,
    lostTokens: tokens,
    lostCost: extraCost,
    fix: remedy.describe(writes.family.shape),
    requests,
    models: [writes.family.model],
    example: { request: example, earlier: null },
    ...UNMEASURED,
    actionable: true,
  }
  return [{ finding, worst: tokens, remedy }]
}

import Big from 'big.js'
import type { Comparison } from '../misses/compare.ts'
import { type Diagnosis, isInText, NOWHERE } from '../misses/diagnose.ts'
import type { Family } from './families.ts'
import { remedyFor } from './remedies.ts'
import type { Remedy } from './remedy.ts'
import type { Finding } from './report/report.ts'
import { addCosts, entryOf } from './tally.ts'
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
  readonly remedy: Remedy | undefined
}

const MAX_PLACES = 500
/** Some remedies hold a prompt. */
const MAX_REMEDIES = 256
/** A conversation's last write is never read, and that is no fault. */
const MIN_UNREAD_SHARE = 0.9

/** Groups misses by cause and place. */
export class Findings {
  readonly #groups = new Map<string, Map<Family, Share>>()
  #remedies = 0

  add(diagnosis: Diagnosis, comparison: Comparison, family: Family, example: Finding['example']): void {
    const { miss, differences } = diagnosis
    const shares = entryOf(this.#groups, this.#keyOf(diagnosis, comparison), () => new Map())
    const share = entryOf(shares, family, () => {
      const remedy = this.#remedies < MAX_REMEDIES ? remedyFor(diagnosis, comparison) : undefined
      if (remedy?.learn) this.#remedies++
      const { cause } = miss as Pick<Finding, 'cause'>
      const sums = { requests: 0, lostTokens: 0, lostCost: null }
      return { finding: { ...miss, cause, ...sums, models: [family.model], example, saving: null }, worst: 0, remedy }
    })
    absorb(share, { ...share.finding, ...(miss as Partial<Finding>), requests: 1, example }, miss.lostTokens)
    for (const difference of differences) share.remedy?.learn?.(difference, comparison)
  }

  /** The costliest first. */
  finish(writes: readonly Writes[]): Fixable[] {
    const explained = new Set<Family>()
    const found = [...this.#groups.values()].flatMap((shares) => {
      // Every conversation is short at first. It is a finding only where most requests never outgrow the minimum.
      const kept = [...shares].filter(
        ([family, { finding }]) => finding.cause !== 'below_minimum' || finding.requests * 2 >= family.requests,
      )
      for (const [family] of kept) if (family.opening !== null) explained.add(family)
      return merge(kept)
    })
    const wasted = [false, true].flatMap((inMessages) =>
      merge(
        writes
          .filter((one) => one.marker.inMessages === inMessages && !explained.has(one.family))
          .flatMap((one) => neverRead(one).map((share): [Family, Share] => [one.family, share])),
      ),
    )
    return [...found, ...wasted].sort(({ finding: a }, { finding: b }) => byLoss(a, b))
  }

  #keyOf({ miss, differences: [difference] }: Diagnosis, { after }: Comparison): string {
    if (!difference) return miss.cause
    const exact = `${miss.cause} ${miss.path}`
    const hasPlace = isInText(after, difference) && (this.#groups.size < MAX_PLACES || this.#groups.has(exact))
    return hasPlace ? exact : `${miss.cause} ${difference.section} ${difference.detail}`
  }
}

/** Causes that stop the same requests differ by a few tokens, and stay in prompt order. */
function byLoss(a: Finding, b: Finding): number {
  return new Big(b.lostCost ?? 0).cmp(a.lostCost ?? 0) || b.lostTokens - a.lostTokens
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
  const how = implicit ? ' that OpenAI adds, with prompt_cache_options.mode "explicit"' : ''
  const finding: Finding = {
    cause: 'never_read',
    ...NOWHERE,
    path,
    lostTokens: tokens,
    lostCost: extraCost,
    fix: `Drop the marker${how}: what it writes is never read, and a write costs more than plain input.`,
    requests,
    models: [writes.family.model],
    example: { request: example, earlier: null },
    saving: null,
  }
  return [{ finding, worst: tokens, remedy: { markers: inMessages ? 'drop-in-messages' : 'drop-in-head' } }]
}

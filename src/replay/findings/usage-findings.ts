// What usage and times alone can show, for calls whose prompts a log does not hold.
import Big from 'big.js'
import { LRUCache } from 'lru-cache'
import type { Rates } from '../../billing/rates.ts'
import type { BlockPolicy, MarkerPolicy, Policy } from '../../cache/policy.ts'
import { formatDollars } from '../../html/format.ts'
import type { BilledUsage } from '../bill/types.ts'
import type { LogPlace } from '../import/read.ts'
import type { Finding, UnreadWrites } from '../report/report.ts'
import { addCosts, entryOf } from '../tally.ts'

type Receipt = Pick<BilledUsage, 'tokens' | 'rates'> & { model: string; time: number }
type Cause = 'expired' | 'model_changed' | 'never_read'

/** One call of a conversation. */
interface Step {
  readonly place: LogPlace
  readonly model: string
  readonly at: number
  readonly input: number
  readonly cacheRead: number
  /** The prefix that it left in the cache, and for how long. */
  readonly held: number
  readonly seconds: number
  /** Its write, until a later call reads that. */
  unread: Pick<Receipt, 'tokens' | 'rates'> | undefined
}

/** Tokens by the rates that they were billed at. Prices are linear, so they are priced once, at the end. */
class Tokens {
  readonly #byRates = new Map<Rates | null, Record<string, number>>()

  add(rates: Rates | null, byTtl: Readonly<Record<string, number>>, sign = 1): void {
    const sums = entryOf(this.#byRates, rates, () => ({}))
    for (const ttl in byTtl) sums[ttl] = (sums[ttl] ?? 0) + sign * (byTtl[ttl] as number)
  }

  get count(): number {
    return [...this.#byRates.values()].flatMap(Object.values).reduce((sum, tokens) => sum + tokens, 0)
  }

  /** What they cost as writes, or as input, beyond what they would at another rate. Null without a price. */
  beyond(other: (rates: Rates) => string | null | undefined): string | null {
    let total: string | null = null
    for (const [rates, sums] of this.#byRates) {
      for (const [ttl, tokens] of Object.entries(rates ? sums : {})) {
        const paid = rates?.cacheWrite[ttl] ?? (rates as Rates).input
        total = addCosts(
          total,
          new Big(paid)
            .minus(other(rates as Rates) ?? paid)
            .times(tokens)
            .times('1e-6')
            .toFixed(),
        )
      }
    }
    return total
  }
}

interface Group {
  readonly lost: Tokens
  readonly models: Set<string>
  requests: number
  worst: number
  example: Finding['example']
}

const MAX_SESSIONS = 20_000
/** Subagents may take turns in one session. */
const STEPS_KEPT = 8
const MAX_MODELS_NAMED = 20
/** A hit ends at a block or a marker, so it always falls a little short of the prompt before. */
const MIN_LOST_SHARE = 0.2
const NO_WRITE = ''

export class UsageFindings {
  readonly #sessions = new LRUCache<number, Step[]>({ max: MAX_SESSIONS })
  readonly #groups = new Map<Cause, Group>()
  readonly #unread = new Tokens()
  #unreadWrites = 0
  /** Under a policy with a longer, dearer lifetime: all that was written, and what that lifetime would have kept. */
  readonly #written = new Tokens()
  readonly #keptLonger = new Tokens()
  #longer: string | undefined
  #anyRead = false

  add({ file, line, conversation, at, timed, tokens, rates, model: { name: model, policy } }: BilledUsage): void {
    const receipt = { tokens, rates, model, time: at }
    const place = { file, line }
    this.#anyRead ||= tokens.cacheRead > 0
    if (policy.servedBy !== 'provider' || policy.stores === 'nothing') return
    if (longerLifetime(policy)) this.#written.add(rates, tokens.cacheWriteByTtl)
    if (tokens.cacheWrite > 0 && !this.#anyRead) this.#note('never_read', receipt, tokens.cacheWriteByTtl, place, null)
    if (conversation === undefined) return

    const steps = entryOf<number, Step[]>(this.#sessions, conversation, () => [])
    const own = steps.findLast((step) => step.model === model && step.input <= tokens.input)
    for (const step of steps) {
      if (step.model !== model) continue
      if (step.held <= tokens.cacheRead) this.#markRead(step)
      // Its prefix is being written again, so a later hit is on the new write.
      else if (step.input <= tokens.input) step.unread = undefined
    }

    const step = stepOf(receipt, place, policy, own)
    this.#explainLoss(receipt, step, steps, own, policy, timed)
    if (step.unread) {
      this.#unreadWrites++
      this.#unread.add(rates, tokens.cacheWriteByTtl)
    }
    if (steps.push(step) > STEPS_KEPT) steps.shift()
  }

  /** `own` is the call that this one continues on its own model. Without a time of its own, nothing is known to expire. */
  #explainLoss(
    receipt: Receipt,
    step: Step,
    steps: Step[],
    own: Step | undefined,
    policy: Policy,
    timed: boolean,
  ): void {
    const { model, at, input, cacheRead, place } = step
    const last = steps.at(-1)
    // A conversation only grows, so a shorter prompt is another conversation's, or has been compacted.
    const switched = last && last.model !== model && last.input <= input && at - last.at <= last.seconds * 1000
    const before = switched ? last : own
    if (!before) return
    const lost = before.held - cacheRead
    if (lost < Math.max(policy.minTokens, before.held * MIN_LOST_SHARE)) return
    const byTtl = { [lifetimeWritten(receipt)]: lost }
    const gap = (at - before.at) / 1000
    if (switched) this.#note('model_changed', receipt, byTtl, place, before.place)
    else if (timed && gap > before.seconds && !steps.some((other) => renews(other, before))) {
      this.#note('expired', receipt, byTtl, place, before.place)
      const longer = longerLifetime(policy)
      this.#longer ??= longer?.ttl
      if (longer && gap <= longer.seconds) this.#keptLonger.add(receipt.rates, byTtl)
    }
  }

  #markRead(step: Step): void {
    if (!step.unread) return
    this.#unreadWrites--
    this.#unread.add(step.unread.rates, step.unread.tokens.cacheWriteByTtl, -1)
    step.unread = undefined
  }

  #note(
    cause: Cause,
    { rates, model }: Receipt,
    byTtl: Record<string, number>,
    request: LogPlace,
    earlier: LogPlace | null,
  ): void {
    const example = { request, earlier }
    const group = entryOf(this.#groups, cause, () => ({
      lost: new Tokens(),
      models: new Set<string>(),
      requests: 0,
      worst: 0,
      example,
    }))
    const tokens = Object.values(byTtl).reduce((sum, count) => sum + count, 0)
    group.lost.add(rates, byTtl)
    group.requests++
    if (group.models.size < MAX_MODELS_NAMED) group.models.add(model)
    if (tokens > group.worst) Object.assign(group, { worst: tokens, example })
  }

  finish(): { findings: Finding[]; unreadWrites: UnreadWrites } {
    const wasted = this.#groups.get('never_read')
    // Only a log with no read at all shows that the writes are at fault, and one write may be a conversation's last.
    const neverRead = wasted && !this.#anyRead && wasted.requests > 1 && this.#groups.size === 1
    const findings = [...this.#groups]
      .filter(([cause]) => cause !== 'never_read' || neverRead)
      .map(([cause, group]) => this.#findingOf(cause, group))
    const [writes, unread] =
      wasted && !this.#anyRead ? [wasted.requests, wasted.lost] : [this.#unreadWrites, this.#unread]
    return {
      findings: findings.sort((a, b) => b.lostTokens - a.lostTokens),
      unreadWrites: { writes, tokens: unread.count, extraCost: unread.beyond(({ input }) => input) },
    }
  }

  #findingOf(cause: Cause, { lost, models, requests, example }: Group): Finding {
    const lostCost = lost.beyond((rates) => (cause === 'never_read' ? rates.input : rates.cachedInput))
    const nowhere = { path: null, offset: null, before: null, after: null, changed: null }
    return {
      cause,
      ...nowhere,
      lostTokens: lost.count,
      lostCost,
      requests,
      models: [...models].sort(),
      example,
      ...this.#fixFor(cause),
    }
  }

  #fixFor(cause: Cause): Pick<Finding, 'fix' | 'saving'> {
    if (cause === 'model_changed')
      return { fix: 'Keep a conversation on one model, since each model has a cache of its own.', saving: null }
    if (cause === 'never_read')
      return { fix: 'Every write was paid for and none was read. A log with the prompts would show why.', saving: null }
    const ttl = this.#longer
    const idle = 'A conversation was idle for longer than its cache lifetime.'
    const dearer = ttl && this.#written.beyond((rates) => rates.cacheWrite[ttl])
    if (!ttl || !dearer) return { fix: idle, saving: null }
    // What would have been kept is read, where it would otherwise be among the dearer writes.
    const kept = new Big(this.#keptLonger.beyond((rates) => rates.cachedInput) ?? 0).minus(
      this.#keptLonger.beyond((rates) => rates.cacheWrite[ttl]) ?? 0,
    )
    const saving = kept.plus(dearer)
    if (saving.gt(0))
      return {
        fix: `${idle} Writing for ${ttl} would save ${formatDollars(saving.toFixed())}.`,
        saving: saving.toFixed(),
      }
    const more = saving.eq(0) ? 'save nothing' : `not pay: it would cost ${formatDollars(saving.abs().toFixed())} more`
    return { fix: `${idle} Writing for ${ttl} would ${more}.`, saving: null }
  }
}

function lifetimeWritten({ tokens: { cacheWriteByTtl } }: Receipt): string {
  return Object.keys(cacheWriteByTtl).find((ttl) => cacheWriteByTtl[ttl]) ?? NO_WRITE
}

/** A call that only read keeps the lifetime of the one before. Where that is unknown, the longest invents no expiry. */
function stepOf(receipt: Receipt, place: LogPlace, policy: MarkerPolicy | BlockPolicy, before: Step | undefined): Step {
  const { tokens, rates, model, time: at } = receipt
  const { input, cacheRead, cacheWrite } = tokens
  const markers = policy.stores === 'markers'
  const seconds = markers
    ? (policy.lifetimes[lifetimeWritten(receipt)]?.seconds ?? before?.seconds ?? longestOf(policy))
    : policy.ttlSeconds
  const unread = cacheWrite > 0 ? { tokens, rates } : undefined
  return { place, model, at, input, cacheRead, held: markers ? cacheRead + cacheWrite : input, seconds, unread }
}

/** Whether a call after `earlier` read all that it left, which starts the lifetime again. */
function renews(step: Step, earlier: Step): boolean {
  return step.at > earlier.at && step.model === earlier.model && step.cacheRead >= earlier.held
}

function longestOf({ lifetimes }: MarkerPolicy): number {
  return Math.max(...Object.values(lifetimes).map(({ seconds }) => seconds))
}

/** Only one with a rate of its own: OpenAI has published none for its longer lifetime. */
function longerLifetime(policy: Policy): { ttl: string; seconds: number } | undefined {
  const [first, ...others] = policy.stores === 'markers' ? Object.entries(policy.lifetimes) : []
  const [ttl, lifetime] = others.findLast(([, { writeMultiple }]) => writeMultiple !== first?.[1].writeMultiple) ?? []
  return ttl && lifetime ? { ttl, seconds: lifetime.seconds } : undefined
}

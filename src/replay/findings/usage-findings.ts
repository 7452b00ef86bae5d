import Big from 'big.js'
import type { Amount } from '../../billing/money.ts'
import type { Policy } from '../../cache/policy.ts'
import { formatCount, formatDollars } from '../../html/format.ts'
import { CAUSES } from '../../misses/causes.ts'
import { isOfCache } from '../../misses/classify/cache-faults.ts'
import { NOWHERE } from '../../misses/classify/describe.ts'
import { lostCostOf } from '../../misses/lost-cost.ts'
import type { BilledUsage } from '../bill/types.ts'
import type { Finding, UnreadWrites } from '../report/report.ts'
import { entryOf } from '../tally.ts'
import type { Rereader } from './log.ts'
import { type CallLoss, keepCostliest, Loss } from './loss.ts'
import {
  lifetimeWritten,
  lossToWriter,
  lossWithin,
  stepBefore,
  stepOf,
  type UsageCause,
  type UsageLoss,
  type UsageStep,
} from './usage-losses.ts'
import { WrittenTokens } from './written-tokens.ts'

/** A fall in what a conversation reads, with the counts that show it. */
interface Drop extends CallLoss {
  readonly held: number
  readonly cacheRead: number
}

/** Conversations are numbered as they begin, so one takes the slot of another that began this many before it. */
const SLOTS = 1 << 14
const STEPS_KEPT = 6
/** Rebuilding two requests and comparing them takes some tens of milliseconds. */
const MAX_DROPS_EXPLAINED = 32

/** The findings of calls whose prompts a log does not hold. It takes a few operations for a call that lost nothing. */
export class UsageFindings {
  /** How many calls belong to a conversation. */
  compared = 0
  readonly #conversations = new Array<{ readonly number: number; readonly steps: UsageStep[] } | undefined>(SLOTS)
  readonly #losses = new Map<UsageCause, Loss>()
  /** The costliest, which are not in `#losses` until it is known whether their requests say more. */
  readonly #drops: Drop[] = []
  #latestWrite: UsageStep | undefined
  readonly #unread = new WrittenTokens()
  #unreadWrites = 0
  /** All that was written, and what a longer, dearer lifetime would have kept. */
  readonly #written = new WrittenTokens()
  readonly #keptLonger = new WrittenTokens()
  #longer: string | undefined
  /** The writes of a log that has read nothing yet. */
  #neverRead: { readonly loss: Loss; readonly tokens: WrittenTokens } | undefined = {
    loss: new Loss('never_read'),
    tokens: new WrittenTokens(),
  }

  /** Gives what the call's miss cost. */
  add(call: BilledUsage): Amount | null {
    const { tokens, model, conversation, inRange } = call
    const { policy } = model
    if (tokens.cacheRead > 0) this.#neverRead = undefined
    if (policy.servedBy !== 'provider' || policy.stores === 'nothing') return null
    const writes = tokens.cacheWrite > 0
    if (writes && inRange) this.#noteWrite(call)
    if (conversation === undefined && !writes) return null

    const steps = conversation === undefined ? undefined : this.#stepsOf(conversation)
    const own = steps && stepBefore(call, steps)
    const step = stepOf(call, policy, own)
    let loss = writes ? lossToWriter(step, this.#latestWrite) : undefined
    if (writes) this.#latestWrite = step
    if (steps) {
      loss ??= lossWithin(step, own, steps[steps.length - 1], call.timed)
      this.#follow(steps, step, own)
      if (inRange) this.compared++
    }
    return loss && inRange ? this.#noteLoss(step, loss) : null
  }

  #stepsOf(number: number): UsageStep[] {
    const held = this.#conversations[number % SLOTS]
    if (held?.number === number) return held.steps
    for (const step of held?.steps ?? []) this.#close(step)
    const steps: UsageStep[] = []
    this.#conversations[number % SLOTS] = { number, steps }
    return steps
  }

  /** Puts a call in place of the one that it goes on from. */
  #follow(steps: UsageStep[], step: UsageStep, own: UsageStep | undefined): void {
    const oldest = steps.length === STEPS_KEPT ? steps[0] : undefined
    let kept = 0
    for (const earlier of steps) {
      const wasRead = earlier.model.name === step.model.name && earlier.held <= step.tokens.cacheRead
      if (wasRead) earlier.unread = false
      if (earlier === own || (!own && earlier === oldest)) this.#close(earlier)
      else steps[kept++] = earlier
    }
    steps[kept++] = step
    if (steps.length > kept) steps.length = kept
  }

  #close(step: UsageStep): void {
    if (!step.unread) return
    this.#unreadWrites++
    this.#unread.add(step.rates, step.tokens.cacheWriteByTtl)
  }

  #noteWrite({ tokens, rates, model, file, line }: BilledUsage): void {
    this.#written.add(rates, tokens.cacheWriteByTtl)
    this.#neverRead?.tokens.add(rates, tokens.cacheWriteByTtl)
    this.#neverRead?.loss.add({
      lostTokens: tokens.cacheWrite,
      lostCost: null,
      model: model.name,
      request: { file, line },
      earlier: null,
    })
  }

  #noteLoss(step: UsageStep, { cause, tokens: lostTokens, earlier }: UsageLoss): Amount | null {
    const lostCost = lostCostOf(step, lostTokens)
    const miss = {
      lostTokens,
      lostCost,
      model: step.model.name,
      request: { file: step.file, line: step.line },
      earlier: { file: earlier.file, line: earlier.line },
      held: earlier.held,
      cacheRead: step.tokens.cacheRead,
    }
    if (cause === 'expired') {
      const longer = longerLifetime(step.model.policy)
      this.#longer ??= longer?.ttl
      if (longer && step.at - earlier.at <= longer.seconds * 1000)
        this.#keptLonger.add(step.rates, { [lifetimeWritten(step)]: lostTokens })
    }
    if (cause !== 'read_dropped') this.#lossOf(cause).add(miss)
    else {
      keepCostliest(this.#drops, miss, MAX_DROPS_EXPLAINED + 1)
      if (this.#drops.length > MAX_DROPS_EXPLAINED) this.#addDrop(this.#drops.pop() as Drop)
    }
    return lostCost
  }

  #lossOf(cause: UsageCause): Loss {
    return entryOf(this.#losses, cause, () => new Loss(cause))
  }

  #addDrop(drop: Drop): void {
    const loss = this.#lossOf('read_dropped')
    if (!loss.add(drop)) return
    const fact = `The costliest call read ${formatCount(drop.cacheRead)} tokens from the cache, though the call before it had cached ${formatCount(drop.held)}.`
    const usual =
      'The usual causes are a tool or an MCP server that comes or goes, a changed system prompt or setting, and an edited history.'
    loss.shown = { ...NOWHERE, fix: `${fact} ${usual} To see which, log the prompts with cachemeter record.` }
  }

  async finish(log: Pick<Rereader, 'promptAt'>): Promise<{ findings: Finding[]; unreadWrites: UnreadWrites }> {
    for (const held of this.#conversations) for (const step of held?.steps ?? []) this.#close(step)
    const explained = await this.#explainDrops(log)
    const findings = [...explained, ...[...this.#losses.values()].map((loss) => this.#findingOf(loss))]
    const wasted = this.#neverRead?.loss.requests ? this.#neverRead : undefined
    const [writes, unread] = wasted ? [wasted.loss.requests, wasted.tokens] : [this.#unreadWrites, this.#unread]
    const extraCost = unread.beyond(({ input }) => input)
    // Only a log with no read at all shows that the writes are at fault, and one write may be a conversation's last.
    if (wasted && writes > 1 && findings.every(({ cause }) => cause === 'read_dropped')) {
      const fix = 'Every write was paid for and none was read. A log with the prompts would show why.'
      findings.splice(0, findings.length, { ...wasted.loss.toFinding(true), lostCost: extraCost, fix })
    }
    return { findings, unreadWrites: { writes, tokens: unread.count, extraCost } }
  }

  /** Where the log holds the pieces of both requests, says what changed between them. */
  async #explainDrops(log: Pick<Rereader, 'promptAt'>): Promise<Finding[]> {
    const losses = new Map<string, Loss>()
    for (const drop of this.#drops) {
      const after = await log.promptAt(drop.request)
      const before = after && drop.earlier && (await log.promptAt(drop.earlier))
      const miss = before && after && (await (await import('../explain-requests.ts')).explainRebuilt(before, after))
      if (!miss || miss.cause === 'none') {
        this.#addDrop(drop)
        continue
      }
      const { cause, path } = miss
      const loss = entryOf(losses, `${cause} ${path?.replace(/\W.*/, '')}`, () => new Loss(cause))
      if (loss.add(drop)) loss.shown = miss
    }
    return [...losses.values()].map((loss) => loss.toFinding(!isOfCache(loss.cause)))
  }

  #findingOf(loss: Loss): Finding {
    const finding = loss.toFinding(true)
    if (loss.cause === 'expired') return { ...finding, ...this.#fixForExpiry() }
    return loss.cause === 'read_dropped' || loss.cause === 'never_read'
      ? finding
      : { ...finding, fix: CAUSES[loss.cause].fix }
  }

  #fixForExpiry(): Pick<Finding, 'fix' | 'saving' | 'actionable'> {
    const ttl = this.#longer
    const idle = 'A conversation was idle for longer than its cache lifetime.'
    const resume = 'Come back to a long conversation sooner, or compact it before a pause.'
    const dearer = ttl && this.#written.beyond((rates) => rates.cacheWrite[ttl])
    if (!ttl || !dearer) return { fix: `${idle} ${resume}`, saving: null, actionable: true }
    // What would have been kept is read, where it would otherwise be among the dearer writes.
    const saving = new Big(this.#keptLonger.beyond((rates) => rates.cachedInput) ?? 0)
      .minus(this.#keptLonger.beyond((rates) => rates.cacheWrite[ttl]) ?? 0)
      .plus(dearer)
    const amount = formatDollars(saving.abs().toFixed())
    if (saving.gt(0))
      return {
        fix: `${idle} A cache lifetime of ${ttl} would save ${amount}.`,
        saving: saving.toFixed(),
        actionable: true,
      }
    const more = saving.eq(0) ? 'save nothing' : `cost ${amount} more`
    return { fix: `${idle} A cache lifetime of ${ttl} would ${more}. ${resume}`, saving: null, actionable: true }
  }
}

/** Only one with a rate of its own: OpenAI has published none for its longer lifetime. */
function longerLifetime(policy: Policy): { ttl: string; seconds: number } | undefined {
  const [first, ...others] = policy.stores === 'markers' ? Object.entries(policy.lifetimes) : []
  const [ttl, lifetime] = others.findLast(([, { writeMultiple }]) => writeMultiple !== first?.[1].writeMultiple) ?? []
  return ttl && lifetime ? { ttl, seconds: lifetime.seconds } : undefined
}

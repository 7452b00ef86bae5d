import type { Amount } from '../billing/money.ts'
import type { Receipt } from '../billing/receipt.ts'
import type { MeteredCall } from '../meter/call.ts'
import type { ListedMeter } from '../providers/listed-meter.ts'
import { OTHER_MODELS } from './bill/bill.ts'
import type { BilledUsage } from './bill/types.ts'
import type { AnalysisOptions, NumberedRequest, Rereader } from './findings/log.ts'
import { byMoney } from './findings/loss.ts'
import type { PromptAnalysis } from './findings/prompt-analysis.ts'
import { UsageFindings } from './findings/usage-findings.ts'
import type { Finding, Report, Totals } from './report/report.ts'
import { addCosts } from './tally.ts'

export type { AnalysisOptions, NumberedRequest, Rereader }

export type Analyzed = Pick<
  Report,
  'findings' | 'coverage' | 'fixes' | 'example' | 'unreadWrites' | 'families' | 'comparisons'
>

/** A loss with no measured fix needs action from this share of the log's cost. */
const ACTIONABLE_SHARE = 0.01

/** Explains a log's misses. It sees each call once, in order of time, and gives what that call's misses cost. */
export class Analysis {
  readonly #log: Rereader
  readonly #options: AnalysisOptions
  readonly #fromUsage = new UsageFindings()
  #fromPrompts: PromptAnalysis | undefined

  constructor(log: Rereader, options: AnalysisOptions) {
    this.#log = log
    this.#options = options
  }

  addUsage(call: BilledUsage): Amount | null {
    return this.#fromUsage.add(call)
  }

  async addRequest(
    listed: ListedMeter,
    request: NumberedRequest,
    call: MeteredCall,
    receipt: Receipt,
  ): Promise<Amount | null> {
    // Loaded here, so that a log without prompts does not wait for it.
    this.#fromPrompts ??= new (await import('./findings/prompt-analysis.ts')).PromptAnalysis(
      listed,
      this.#log,
      this.#options,
    )
    return this.#fromPrompts.add(request, call.context, receipt)
  }

  async finish({ summary, models }: Pick<Report, 'summary' | 'models'>): Promise<Analyzed> {
    const ofPrompts = await this.#fromPrompts?.finish()
    const ofUsage = await this.#fromUsage.finish(this.#log)
    const findings = [...(ofPrompts?.findings ?? []), ...ofUsage.findings]
    findings.sort(byMoney(findings))
    for (const finding of findings) finding.actionable &&= finding.savedTokens !== null || isLarge(finding, summary)
    const compared = models.map(({ model }) => model).filter((model) => model !== OTHER_MODELS)
    const [ours, theirs] = [ofPrompts?.unreadWrites, ofUsage.unreadWrites]
    return {
      findings,
      coverage: {
        prompts: this.#fromPrompts?.covered ?? { requests: 0, input: 0, cacheRead: 0 },
        usageOnly: this.#fromUsage.compared,
      },
      ...(ofPrompts?.numbered(findings, compared) ?? { fixes: [], comparisons: [] }),
      example: ofPrompts?.example ?? null,
      unreadWrites: {
        writes: (ours?.writes ?? 0) + theirs.writes,
        tokens: (ours?.tokens ?? 0) + theirs.tokens,
        extraCost: addCosts(theirs.extraCost, ours?.extraCost),
      },
      families: ofPrompts?.families ?? [],
    }
  }
}

function isLarge({ lostCost, lostTokens }: Finding, { cost, input }: Totals): boolean {
  return lostCost !== null && Number(cost) > 0
    ? Number(lostCost) >= ACTIONABLE_SHARE * Number(cost)
    : lostTokens >= ACTIONABLE_SHARE * input
}

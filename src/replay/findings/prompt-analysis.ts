import type { Amount } from '../../billing/money.ts'
import type { Receipt } from '../../billing/receipt.ts'
import type { CallContext } from '../../meter/context.ts'
import type { Fingerprint } from '../../misses/search/fingerprint.ts'
import { readRequest } from '../../protocols/read.ts'
import { readUsage } from '../../protocols/usage/write.ts'
import type { ListedMeter } from '../../providers/listed-meter.ts'
import { logLine, Repairs } from '../fixes/repairs.ts'
import { DEFAULT_TENANT } from '../import/entry.ts'
import type { LogPlace } from '../import/read.ts'
import type { Coverage, Finding, Report } from '../report/report.ts'
import { FixSimulation } from '../simulate/fix-simulation.ts'
import { chooseFixes, fixesToTry, type Offers, stepsOf } from '../simulate/offers.ts'
import { SetupRanking } from '../simulate/ranking.ts'
import { Setups } from '../simulate/setups.ts'
import { SimulatedCache } from '../simulate/simulated-cache.ts'
import { type SentRequest, Variants } from '../simulate/variants.ts'
import { type PromptCluster, PromptClusters } from './clusters.ts'
import { Findings, type FixableFinding } from './findings.ts'
import type { AnalysisOptions, NumberedRequest, Rereader } from './log.ts'
import { MeteredRequest, tariffOf } from './metered-request.ts'
import { Shortenings } from './shortenings.ts'
import { unreadOf, WriteWatch } from './writes.ts'

/** What a later request needs to know of the one that it is paired with. */
interface Earlier {
  readonly place: LogPlace
  readonly cluster: PromptCluster
  /** How many tokens its conversation has had cut. */
  readonly cut: number
}

/** A call that was sent before its prefix could be read. */
interface Early {
  readonly cacheRead: number
  readonly readableAt: number
}

export interface PromptFindings extends Pick<Report, 'findings' | 'example' | 'unreadWrites' | 'families'> {
  /** The parts of a report that number findings, given the whole list in its order. */
  numbered(findings: readonly Finding[], models: readonly string[]): Pick<Report, 'fixes' | 'comparisons'>
}

/** Groups the misses of calls whose prompts a log holds, and measures their fixes. */
export class PromptAnalysis {
  readonly covered: Coverage['prompts'] = { requests: 0, input: 0, cacheRead: 0 }
  readonly #listed: ListedMeter
  readonly #log: Rereader
  readonly #options: AnalysisOptions
  readonly #clusters = new PromptClusters()
  readonly #findings = new Findings()
  readonly #writes = new WriteWatch()
  readonly #shortenings = new Shortenings()
  readonly #variants: Variants
  readonly #setups: Setups
  readonly #asItIs = new SimulatedCache()
  readonly #earlier = new WeakMap<Fingerprint, Earlier>()
  /** By each request's number. */
  readonly #ownInputs: number[] = []
  readonly #early = new Map<number, Early>()

  constructor(listed: ListedMeter, log: Rereader, options: AnalysisOptions) {
    this.#listed = listed
    this.#log = log
    this.#options = options
    this.#variants = new Variants(listed.meter)
    this.#setups = new Setups(this.#variants, (model) => listed.models.isHosted(model))
  }

  /** Gives what the call's misses cost. */
  async add(
    { request: logged, number }: NumberedRequest,
    context: CallContext,
    receipt: Receipt,
  ): Promise<Amount | null> {
    const { trace, ownCount, measured } = context
    const request = new MeteredRequest(context, receipt, number, { file: logged.file, line: logged.line })
    const { place, pairing, diagnoses } = request
    const earlier = pairing && this.#earlier.get(pairing.earlier)
    const cluster = this.#clusters.add(request, earlier?.cluster)
    const cut = this.#shortenings.add(request, cluster, earlier?.cut ?? 0)
    this.#earlier.set(trace.fingerprint, { place, cluster, cut })
    this.#writes.add(request, cluster)
    const missCost = this.#findings.add(request, cluster, earlier?.place ?? null)
    if (diagnoses.length > 0) {
      this.#options.onMisses?.(
        diagnoses.map((one) => request.describe(one)),
        place,
      )
    }

    const { input, cacheRead, output } = receipt.tokens
    if (logged.time !== undefined) trace.replyBegan(logged.replyTime)
    if (diagnoses[0]?.cause === 'concurrent')
      this.#early.set(number, { cacheRead, readableAt: pairing?.earlier.readableAt ?? 0 })
    this.covered.requests++
    this.covered.input += input
    this.covered.cacheRead += cacheRead
    this.#ownInputs[number] = ownCount.count
    const sent = this.#sent(number, cluster, context, receipt.reported.input, output)
    this.#asItIs.serve(sent, this.#variants.count(sent, context))
    await this.#setups.add(sent, measured)
    return missCost
  }

  async finish(): Promise<PromptFindings> {
    const clusters = this.#clusters.finish()
    const writes = this.#writes.all()
    const found = this.#findings.finish(writes, this.#shortenings)
    // Each simulation has an index of its own.
    await this.#listed.meter.clear()
    this.#asItIs.close()

    const setups = this.#setups
    const first = await this.#simulate(
      fixesToTry(found),
      clusters.some((cluster) => setups.needsSharedPrefix(cluster)),
    )
    setups.close(clusters)
    const offers = await chooseFixes(first, clusters, (findings) => this.#simulate(findings, false))
    const ranking = new SetupRanking(setups, offers, this.#listed)
    return {
      // Writes that another fix gets read are no finding of their own.
      findings: found
        .map(({ finding }) => finding)
        .filter(({ cause, actionable }) => cause !== 'never_read' || actionable),
      example: await this.#repair(offers),
      unreadWrites: unreadOf(writes),
      families: ranking.describe(clusters),
      numbered: (findings, models) => ({
        fixes: stepsOf(offers, findings, clusters),
        comparisons: models.flatMap((model) => ranking.compare(model, clusters, findings)),
      }),
    }
  }

  #sent(
    number: number,
    cluster: PromptCluster,
    { conversation, model, tenant, at }: Pick<CallContext, 'conversation' | 'model' | 'tenant' | 'at'>,
    reportedInput: number | null,
    output: number,
  ): SentRequest {
    const ownInput = this.#ownInputs[number] as number
    const tariff = this.#variants.sharedTariff(
      tariffOf(model, conversation, at, reportedInput ?? ownInput),
      model.policy,
    )
    const { cacheName, capacityTokens } = model
    const readLimit = this.#early.get(number)?.cacheRead
    return {
      scope: { model: cacheName, tenant },
      at,
      cluster,
      output,
      capacityTokens,
      readLimit,
      conversation,
      model,
      tariff,
      reportedInput,
      ownInput,
    }
  }

  /** A healthy log needs no second reading. */
  async #simulate(findings: readonly FixableFinding[], marksSharedPrefix: boolean): Promise<FixSimulation> {
    const simulation = new FixSimulation(this.#variants, this.#asItIs, findings)
    for (const [{ request, number, at }, cluster] of findings.length > 0 || marksSharedPrefix ? this.#reread() : []) {
      const { endpoint, body, usage, tenant = DEFAULT_TENANT } = request
      const conversation = readRequest(endpoint, body)
      const model = this.#listed.meter.model(conversation.model)
      const { input, output, reasoning } = readUsage(usage)
      const sent = this.#sent(number, cluster, { conversation, model, tenant, at }, input, output ?? reasoning ?? 0)
      await simulation.add(sent)
      if (marksSharedPrefix) await this.#setups.addSharedPrefix(sent)
    }
    simulation.close()
    return simulation
  }

  /** Hands each repaired request over. With nobody to take them, it reads only as far as the first. */
  async #repair({ offered }: Offers): Promise<Report['example']> {
    const { onFixed } = this.#options
    const repairs = new Repairs(this.#listed.meter, offered)
    const waiting = offered.find(({ finding }) => finding.cause === 'concurrent')
    const edits = offered.some((one) => one !== waiting)
    for (const [{ request, number }, cluster] of onFixed || edits ? this.#reread() : []) {
      const fixed = repairs.repair(request, cluster)
      const heldUntil = waiting?.fixes.has(cluster) ? this.#early.get(number)?.readableAt : undefined
      if (onFixed) await onFixed(logLine(request, fixed, heldUntil))
      else if (repairs.example) break
    }
    return repairs.example
  }

  /** The requests that the first reading could meter. */
  *#reread(): Generator<[NumberedRequest, PromptCluster]> {
    for (const numbered of this.#log.requests()) {
      const cluster = this.#clusters.of(numbered.number, numbered.request.body.value.model as string)
      if (cluster) yield [numbered, cluster]
    }
  }
}

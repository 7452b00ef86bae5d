import type { Receipt } from '../billing/receipt.ts'
import { CachemeterError } from '../errors.ts'
import { invalid } from '../json/path.ts'
import { isObject } from '../json/values.ts'
import type { CacheMeter } from '../meter/meter.ts'
import { describeMiss, NOWHERE } from '../misses/classify/describe.ts'
import { type BilledCounts, diagnose } from '../misses/classify/diagnose.ts'
import { findSuspects } from '../misses/classify/suspects.ts'
import { lostCostOf } from '../misses/lost-cost.ts'
import type { Miss } from '../misses/miss.ts'
import type { CallTrace } from '../misses/trace.ts'
import { readUsage } from '../protocols/usage/write.ts'
import { ListedMeter } from '../providers/listed-meter.ts'
import type { ExplainOptions, Explanation } from './explain.ts'
import { type LogEntry, readEntry } from './import/entry.ts'

export type ComparisonOptions = Omit<ExplainOptions, 'endpoint'>

/** Room for both requests, however large. */
const BOTH_REQUESTS = { keptBytes: 2 ** 31, asserted: true }

export function explainRequests(requests: unknown[], options: ExplainOptions): Promise<Explanation> {
  if (!isObject(options)) throw invalid(['options'], 'must be an object')
  const { endpoint, ...rest } = options as ExplainOptions
  const entries = requests.map((request) => readEntry(request, { endpoint }))
  return explainEntries(entries[0] as LogEntry, entries[1], rest)
}

export async function explainEntries(
  first: LogEntry,
  second: LogEntry | undefined,
  { gapSeconds, ...settings }: ComparisonOptions,
): Promise<Explanation> {
  if (gapSeconds !== undefined && !(Number.isFinite(gapSeconds) && gapSeconds >= 0)) {
    throw invalid(['gapSeconds'], 'must be a number of seconds, zero or more')
  }
  const listed = await ListedMeter.open(settings, BOTH_REQUESTS)
  try {
    const start = first.time ?? second?.time ?? Date.now()
    const before = await meterEntry(listed.meter, first, start)
    const at = gapSeconds === undefined ? (second?.time ?? start) : start + gapSeconds * 1000
    const { trace, receipt } = second ? await meterEntry(listed.meter, second, at) : before
    const { policy } = trace.request.model
    const counts = trace.counts as BilledCounts
    const causes = second
      ? diagnose(trace, counts, true).map((one) => describeMiss(one, receipt, policy))
      : [...trace.diagnoses, ...findSuspects(trace, counts)].map((one) => ({
          ...describeMiss(one, receipt, policy),
          before: null,
        }))
    const healthy: Miss = {
      cause: 'none',
      ...NOWHERE,
      lostTokens: 0,
      lostCost: lostCostOf(receipt, 0),
      fix: allIsWell(trace),
    }
    const { input, cacheRead } = receipt.tokens
    const assumed = listed.models.assumed(receipt.model)
    const assumptions = assumed ? [`${receipt.model}: ${assumed}`] : []
    return { ...(causes[0] ?? healthy), causes, input, cacheRead, assumptions }
  } finally {
    await listed.meter.close()
  }
}

/** The costliest cause between two requests that were rebuilt from a transcript. Undefined where they cannot be read. */
export async function explainRebuilt(before: LogEntry, after: LogEntry): Promise<Miss | undefined> {
  try {
    const { causes } = await explainEntries(before, after, {})
    return causes.toSorted((a, b) => b.lostTokens - a.lostTokens)[0]
  } catch (error) {
    if (error instanceof CachemeterError && error.status < 500) return undefined
    throw error
  }
}

/** Both requests go to one tenant: whoever compares them means them to share a cache. */
async function meterEntry(
  meter: CacheMeter,
  entry: LogEntry,
  at: number,
): Promise<{ trace: CallTrace; receipt: Receipt }> {
  const { endpoint, body, usage, time, replyTime } = entry
  const reported = readUsage(usage)
  const call = await meter.begin({ endpoint, body, tenant: 'explain', at })
  const receipt = await call.settleWith(reported, false)
  const { trace } = call.context
  if (time !== undefined) trace.replyBegan(replyTime)
  return { trace, receipt }
}

function allIsWell({ request: { conversation } }: CallTrace): string {
  const [held] = conversation.history
  return held ? `Nothing found, but the history behind ${held.type} cannot be compared.` : 'Nothing to fix.'
}

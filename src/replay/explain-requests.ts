import { invalid } from '../json/path.ts'
import { isObject } from '../json/values.ts'
import type { CacheMeter } from '../meter/meter.ts'
import { compare } from '../misses/compare.ts'
import { diagnose, diagnoseCache, loss, NOWHERE } from '../misses/diagnose.ts'
import type { Miss } from '../misses/miss.ts'
import { commonStart } from '../misses/sections.ts'
import { Seen } from '../misses/seen.ts'
import { endingSignatures } from '../misses/signatures.ts'
import { findSuspects } from '../misses/suspects.ts'
import { readUsage } from '../protocols/usage/write.ts'
import { ListedMeter } from '../providers/listed-meter.ts'
import type { ExplainOptions, Explanation } from './explain.ts'
import { type LogEntry, readEntry } from './import/entry.ts'

export type ComparisonOptions = Omit<ExplainOptions, 'endpoint'>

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
  const listed = await ListedMeter.open(settings)
  try {
    const start = first.time ?? second?.time ?? Date.now()
    const before = await see(listed.meter, first, start)
    const at = gapSeconds === undefined ? (second?.time ?? start) : start + gapSeconds * 1000
    const after = second && (await see(listed.meter, second, at))
    const subject = after ?? before
    const causes = after
      ? missesOf(before, after)
      : [...diagnoseCache(before).map(({ miss }) => miss), ...findSuspects(before)]
    const healthy: Miss = { cause: 'none', ...NOWHERE, ...loss(subject, 0), fix: allIsWell(subject) }
    const { input, cacheRead } = subject.receipt.tokens
    const assumed = listed.assumed(subject.model.name)
    const assumptions = assumed ? [`${subject.model.name}: ${assumed}`] : []
    return { ...(causes[0] ?? healthy), causes, input, cacheRead, assumptions }
  } finally {
    await listed.meter.close()
  }
}

/** Both requests go to one tenant: whoever compares them means them to share a cache. */
async function see(meter: CacheMeter, { endpoint, body, usage }: LogEntry, at: number): Promise<Seen> {
  const reported = readUsage(usage)
  const call = await meter.begin({ endpoint, body, tenant: 'explain', at })
  return new Seen(await meter.itemize(call), await call.settleWith(reported, false))
}

function missesOf(before: Seen, after: Seen): Miss[] {
  if (before.last < 0 || after.last < 0) return []
  const comparison = compare(before, after, { turnEnd: findTurnEnd(before, after), asserted: true })
  return diagnose(comparison, true).map(({ miss }) => miss)
}

/** The part of `after` at which `before` should end. Undefined where the two part ways and neither looks back. */
function findTurnEnd(before: Seen, after: Seen): number | undefined {
  const [earlier, later] = [before.partsOf('messages'), after.partsOf('messages')]
  const same = commonStart(before, earlier, after, later)
  if (same === earlier.length) return later[same - 1]
  if (later.slice(same).every((part) => after.part(part).role !== 'assistant')) {
    const [lastBefore, lastAfter] = [earlier.at(-1) as number, later.at(-1)]
    const endAlike = lastAfter !== undefined && same < later.length && before.samePart(lastBefore, after, lastAfter)
    return endAlike && later.length < earlier.length ? lastAfter : undefined
  }

  const ends = [later.at(-1) as number, ...after.turnEnds()]
  for (const [kind, signature] of endingSignatures(before, earlier.at(-1) as number).entries()) {
    const found = ends.find((end) => endingSignatures(after, end)[kind] === signature)
    // The same examples with another question after them are two calls of one application.
    if (found === later.at(-1) && !before.samePart(before.last, after, after.last)) return undefined
    if (found !== undefined) return found
  }
  // A window that slid past the model's last turn may still open with the words that ended `before`.
  const turnsBefore = [...before.turnEnds()].length
  return ends.find((end) => before.samePart(before.last, after, end)) ?? ends.at(-1 - turnsBefore) ?? ends[0]
}

function allIsWell({ conversation }: Seen): string {
  const [held] = conversation.history
  return held ? `Nothing found, but the history behind ${held.type} cannot be compared.` : 'Nothing to fix.'
}

import { CachemeterError } from '../../errors.ts'
import { RequestBody } from '../../json/body.ts'
import { invalid } from '../../json/path.ts'
import type { JsonObject } from '../../json/values.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { inferEndpoint } from '../../protocols/infer-endpoint.ts'
import { readRequest } from '../../protocols/read.ts'
import { nameIn } from '../../protocols/usage/fields.ts'
import { readServedUsage } from '../../protocols/usage/read.ts'
import { knownPrompt } from '../../providers/dialects.ts'
import { fitsInRow } from './call-table.ts'
import { type EntryOptions, hasId, holdsBody, readUsageEntry, type UsageEntry } from './entry.ts'
import type { ImportedCall } from './formats/format.ts'
import { parseTime, readTime, timeOfLine } from './time.ts'

/** A call on its way into a log. */
export interface FoundCall {
  readonly line: number
  readonly time: number | undefined
  /** Left out for a line of our own that is kept as it is, and read when its turn comes. */
  readonly entry: UsageEntry | undefined
  /** A line of our own format, for a call that is more than its `entry`'s plain counts. */
  readonly bytes: Buffer | undefined
  /** Set where the file itself holds those bytes. */
  readonly offset: number | undefined
  /** Of a line of our own, and whether that has an id. */
  readonly checksum: number
  readonly hasId: boolean
  readonly imported: ImportedCall | undefined
}

/** `fields` need only be those that `OWN_PICKS` names. */
export function ownCall(
  fields: JsonObject,
  line: number,
  checksum: number,
  bytesOf: () => Buffer,
  offset: number | undefined,
  options: EntryOptions,
): FoundCall {
  const read = holdsBody(fields) ? undefined : readUsageEntry(fields, options)
  const entry = read && fitsInRow(read.reported) ? read : undefined
  const time = read ? read.time : timeOfLine(fields)
  return {
    line,
    time,
    entry,
    bytes: entry ? undefined : bytesOf(),
    offset,
    checksum,
    hasId: hasId(fields),
    imported: undefined,
  }
}

const LEFT_OUT = /redacted-by-litellm|litellm_truncated|<truncated due to size|@@@langfuseMedia|__REDACTED__/
const HAS_MARKER = /"cache_control":\{|"cachePoint"/
/** For media by link, and the text that providers add for tools. */
const SPARE_TOKENS = 4000

/** It keeps its request only where that is the whole prompt. Undefined for a call with neither that nor usage. */
export function importedCall(
  call: ImportedCall,
  line: number,
  defaultModel: string | undefined,
): FoundCall | undefined {
  const { endpoint, usage, response } = call
  const reported = readServedUsage(usage, response)
  if (reported.input === null && !call.request) return undefined
  const model = nameIn(call.model) ?? defaultModel
  if (model === undefined) throw invalid(['model'], 'is missing; give it with --model')
  const request = call.request && wholeRequest({ ...call.request, model }, call, reported)
  if (!request && reported.input === null) return undefined
  const time = call.time == null ? undefined : readTime(call.time)
  const replyTime = call.replyTime == null ? undefined : parseTime(call.replyTime)
  const [project, session, agent] = [nameIn(call.project), nameIn(call.session), nameIn(call.agent)]
  const entry = { model, reported, time, replyTime, tenant: undefined, project, session, agent }
  let bytes: Buffer | undefined
  if (request || !fitsInRow(reported)) {
    const known = { usage, response: response ?? {}, time, replyTime, project, session, agent }
    const rest = JSON.stringify(request ? { endpoint, ...known } : { model, ...known })
    bytes = Buffer.from(request ? `{"request":${request},${rest.slice(1)}` : rest)
  }
  return { line, time, entry, bytes, offset: undefined, checksum: 0, hasId: true, imported: call }
}

/** Findings from part of a prompt would be invented. A prompt that cannot be read must not cost the call its bill. */
function wholeRequest(request: JsonObject, call: ImportedCall, counts: Readonly<ReportedCounts>): string | undefined {
  try {
    const prompt = knownPrompt(RequestBody.from(request))
    if (!prompt) return undefined
    readRequest(prompt.endpoint ?? call.endpoint ?? inferEndpoint(request), prompt.body)
  } catch (error) {
    if (error instanceof CachemeterError && counts.input !== null) return undefined
    throw error
  }
  const json = JSON.stringify(request)
  if (!call.rebuilt) return json
  const usedMarkers = (counts.cacheRead || counts.cacheWrite) && /claude/i.test(String(request.model))
  // No text has more tokens than bytes.
  const partial =
    (counts.input ?? 0) > json.length + SPARE_TOKENS || LEFT_OUT.test(json) || (usedMarkers && !HAS_MARKER.test(json))
  return partial ? undefined : json
}

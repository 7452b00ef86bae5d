import { CachemeterError } from '../../errors.ts'
import { RequestBody } from '../../json/body.ts'
import { invalid } from '../../json/path.ts'
import type { JsonObject } from '../../json/values.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { inferEndpoint } from '../../protocols/infer-endpoint.ts'
import { readRequest } from '../../protocols/read.ts'
import { nameIn } from '../../protocols/usage/fields.ts'
import { readUsage } from '../../protocols/usage/write.ts'
import { knownPrompt } from '../../providers/dialects.ts'
import type { ImportedCall } from './formats/format.ts'
import type { SpanTree } from './span-tree.ts'
import { parseTime, readTime } from './time.ts'

/** A line of our own format. */
export interface OwnLine {
  readonly bytes: Buffer
  readonly time: number | undefined
  /** Equal for every copy of one call. Of the copies, the one of the highest `rank` is the most complete. */
  readonly id?: string | undefined
  readonly rank?: number | undefined
}

const LEFT_OUT = /redacted-by-litellm|litellm_truncated|<truncated due to size|@@@langfuseMedia/
const HAS_MARKER = /"cache_control":\{|"cachePoint"/
/** For media by link, and the text that providers add for tools. */
const SPARE_TOKENS = 4000

/** An imported call as our own line, with its request only where that is the whole prompt. */
export function toOwnLine(call: ImportedCall, defaultModel: string | undefined, spans: SpanTree): OwnLine {
  const model = nameIn(call.model) ?? defaultModel
  if (model === undefined) throw invalid(['model'], 'is missing; give it with --model')
  const time = call.time == null ? undefined : readTime(call.time)
  const counts = readUsage(call.usage)
  const request = call.request && wholeRequest({ ...call.request, model }, call, counts)
  if (!request && counts.input === null) throw invalid(['usage'], 'is missing, and so is the whole prompt')
  const { endpoint, usage, response = {} } = call
  const [project, session, agent] = [call.project, call.session, call.agent].map(nameIn)
  const known = { usage, response, time, replyTime: parseTime(call.replyTime), project, session, agent }
  const rest = JSON.stringify(request ? { endpoint, ...known } : { model, ...known })
  const bytes = Buffer.from(request ? `{"request":${request},${rest.slice(1)}` : rest)
  if (call.span) spans.addCall(call.span, call.id, { input: counts.input ?? 0, output: counts.output ?? 0 })
  // A reply that is logged as it streams has more output on each line.
  return { bytes, time, id: call.id, rank: 2 * (counts.output ?? 0) + (request ? 1 : 0) }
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

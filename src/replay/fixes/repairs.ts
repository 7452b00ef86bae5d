import { formatPath } from '../../json/path.ts'
import { jsonObject } from '../../json/values.ts'
import type { CacheMeter } from '../../meter/meter.ts'
import type { Conversation, Part } from '../../prompt/conversation.ts'
import { readRequest } from '../../protocols/read.ts'
import { readUsage } from '../../protocols/usage/write.ts'
import type { PromptCluster } from '../findings/clusters.ts'
import type { FixableFinding } from '../findings/findings.ts'
import type { LogEntry } from '../import/entry.ts'
import type { LogPlace } from '../import/read.ts'
import type { Report } from '../report/report.ts'
import { fixerOf } from './apply.ts'
import { EditableBody } from './editable-body.ts'

/** Of a long list of parts, so many are shown at each end. Likewise of a long text, in units. */
const SHOWN_PARTS = 3
const SHOWN_UNITS = 36

/** Makes the fixes that are offered, request by request. */
export class Repairs {
  /** The first request that they changed. */
  example: Report['example'] = null
  readonly #meter: CacheMeter
  readonly #fixes: readonly FixableFinding[]

  constructor(meter: CacheMeter, fixes: readonly FixableFinding[]) {
    this.#meter = meter
    this.#fixes = fixes
  }

  repair(entry: LogEntry & LogPlace, cluster: PromptCluster): Conversation {
    const sent = readRequest(entry.endpoint, entry.body)
    const fixes = this.#fixes.flatMap(({ fixes }) => fixes.get(cluster) ?? [])
    const fixed = fixerOf(sent, this.#meter.model(sent.model), cluster.shape)(fixes)
    if (!this.example && fixed !== sent && JSON.stringify(fixed.body.value) !== JSON.stringify(sent.body.value)) {
      this.example = { request: { file: entry.file, line: entry.line }, before: outline(sent), after: outline(fixed) }
    }
    return fixed
  }
}

/**
 * A line of our own log format. A request that a fix applies to loses its cache counts, which were the old one's.
 * `heldUntil` is its new time, if it waits for the call that writes its prefix.
 */
export function logLine(entry: LogEntry, { body }: Conversation, heldUntil: number | undefined): string {
  const { endpoint, time, replyTime, tenant, project, session, usage } = entry
  const { input, output } = readUsage(usage)
  const counts = { prompt_tokens: input ?? undefined, completion_tokens: output ?? undefined, cache_counts: 'unknown' }
  const keepsUsage = (body === entry.body && heldUntil === undefined) || (input === null && output === null)
  return jsonObject({
    time: JSON.stringify(heldUntil ?? time),
    replyTime: JSON.stringify(heldUntil === undefined ? replyTime : undefined),
    tenant: JSON.stringify(tenant),
    project: JSON.stringify(project),
    session: JSON.stringify(session),
    endpoint: JSON.stringify(endpoint),
    request: new EditableBody(body).toJson(),
    usage: JSON.stringify(keepsUsage ? usage : counts),
  })
}

/** A request in a few lines: each block's place, its first and last words, and its marker. */
function outline({ tools, system, messages, settings, marker }: Conversation): string[] {
  const some = (parts: readonly Part[]): string[] =>
    parts.length <= 2 * SHOWN_PARTS
      ? parts.map(describe)
      : [...some(parts.slice(0, SHOWN_PARTS)), '…', ...some(parts.slice(-SHOWN_PARTS))]
  const names = tools.map((tool) => (tool.kind === 'tool' ? tool.name : tool.type)).join(', ')
  const set = Object.values(settings).map(({ path, json }) => `${formatPath(path)}: ${shorten(json)}`)
  return [
    ...new Set(set),
    ...(marker ? ['cache_control: [marker on the last block]'] : []),
    ...(names ? [`tools: ${shorten(names)}${tools.some((tool) => tool.marker) ? ' [marker]' : ''}`] : []),
    ...some(system),
    ...some(messages),
  ]
}

function describe(part: Part): string {
  const ttl = (part.marker?.value as { ttl?: string } | undefined)?.ttl
  const marker = part.marker ? ` [marker${ttl ? ` ${ttl}` : ''}]` : ''
  return `${formatPath(part.path)} (${part.role}): ${'text' in part ? shorten(part.text) : part.kind}${marker}`
}

function shorten(text: string): string {
  const short = text.length > 2 * SHOWN_UNITS ? `${text.slice(0, SHOWN_UNITS)} … ${text.slice(-SHOWN_UNITS)}` : text
  // The copy lets go of the whole prompt, and mends a pair that was cut in half.
  return Buffer.from(short).toString()
}

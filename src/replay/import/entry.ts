import { RequestBody } from '../../json/body.ts'
import { invalid } from '../../json/path.ts'
import { isObject, type JsonObject } from '../../json/values.ts'
import type { Endpoint } from '../../prompt/conversation.ts'
import type { ReportedCounts } from '../../prompt/counts.ts'
import { endpointNamed, inferEndpoint } from '../../protocols/infer-endpoint.ts'
import { nameIn } from '../../protocols/usage/fields.ts'
import { isUsage, readUsage } from '../../protocols/usage/read.ts'
import { SERVED_KEYS, servedIn, USAGE_HOLDERS, usageIn } from '../../protocols/usage/reply.ts'
import { knownPrompt } from '../../providers/dialects.ts'
import type { PickedFields, Picks } from './picker.ts'
import { parseTime, TIME_KEYS, timeOfLine } from './time.ts'

/** One request of a log. */
export interface LogEntry {
  readonly endpoint: Endpoint
  /** The meter takes it as a `body`, with the digits and key order that were logged. */
  readonly body: RequestBody
  readonly usage: object | undefined
  /** Epoch milliseconds. */
  readonly time: number | undefined
  /** When its reply began. */
  readonly replyTime?: number | undefined
  readonly tenant: string | undefined
  readonly project?: string | undefined
  readonly session?: string | undefined
}

export const DEFAULT_TENANT = 'default'

export interface EntryOptions {
  /** For a line that names none. If omitted, inferred from the body. */
  endpoint?: Endpoint | undefined
  /** For a body that names none. */
  model?: string | undefined
}

/** A call whose prompt the log does not hold. */
export interface UsageEntry extends Omit<LogEntry, 'endpoint' | 'body' | 'usage'> {
  readonly model: string
  readonly reported: Readonly<ReportedCounts>
  /** Tells a subagent's conversation from the others of its session. */
  readonly agent: string | undefined
}

/** Our own format's key for the body, and those of OpenAI's and Anthropic's batch files. */
const BODY_KEYS = ['request', 'body', 'params']
const PROMPT_KEYS = ['messages', 'input', 'contents', 'prompt', 'previous_response_id', 'instructions']

const REPLY_FIELDS: PickedFields = {
  ...Object.fromEntries([...USAGE_HOLDERS, ...SERVED_KEYS, 'id'].map((key) => [key, true])),
  x_groq: { usage: true },
  choices: { usage: true },
}
const CALL_KEYS = ['tenant', 'project', 'session', 'agent', 'modelId', 'custom_id']

/** All that is read of a line without a body. A body is only measured. */
export const OWN_PICKS: Picks = {
  fields: {
    ...REPLY_FIELDS,
    ...Object.fromEntries([...TIME_KEYS, 'replyTime'].map((key) => [key, 'time'])),
    ...Object.fromEntries(CALL_KEYS.map((key) => [key, true])),
    ...Object.fromEntries([...BODY_KEYS, 'messages', 'input'].map((key) => [key, 'size'])),
    response: REPLY_FIELDS,
  },
  checksums: true,
}

export function holdsBody({ request, body, params, messages, input }: JsonObject): boolean {
  return (request ?? body ?? params ?? messages ?? input) != null
}

export function hasId({ id, custom_id, response }: JsonObject): boolean {
  return (id ?? custom_id ?? (isObject(response) ? response.id : undefined)) != null
}

/** Whether a line holds a request's body under one of our keys. */
export function wrapsRequest(line: JsonObject): boolean {
  return BODY_KEYS.some((key) => {
    const body = line[key]
    return isObject(body)
      ? PROMPT_KEYS.some((name) => body[name] != null)
      : typeof body === 'string' && /^\s*\{/.test(body)
  })
}

/** Whether a line looks like one of our own format. `turns` allows a whole conversation. */
export function isOwnLine(
  line: JsonObject,
  { turns, model: given }: EntryOptions & { turns?: boolean | undefined },
): boolean {
  const { messages, input, model = line.modelVersion } = line
  // Other agents' transcripts have `messages` and `input` too: in typed records, or a session's with their times.
  const usage = usageIn(line)
  const isForeign = (model ?? given) == null || (isObject(usage) && !isUsage(usage))
  if (typeof line.type === 'string' && isForeign && !wrapsRequest(line)) return false
  const isSession = (line.sessionId ?? line.session_id) != null && usage == null && !turns
  if (Array.isArray(messages) && isSession && messages.some((one) => one?.finish_reason ?? one?.timestamp)) return false
  if (Array.isArray(messages)) return messages.length === 0 ? model != null : messages.some((one) => one?.role != null)
  if (Array.isArray(input) || typeof input === 'string') return true
  return wrapsRequest(line) || (model != null && usage != null)
}

export const NO_PROMPT = 'is missing: this call has its usage but not its whole prompt, so only replay can read it'

/** `readCall` for a line that must hold its prompt. */
export function readEntry(input: unknown, options: EntryOptions = {}): LogEntry {
  const call = readCall(input, options)
  if ('body' in call) return call
  throw invalid(['request'], NO_PROMPT)
}

/**
 * Reads a bare body, `{ endpoint?, request, usage?, response?, time?, tenant? }`, the same with `model` in place of
 * `request`, or a line of a batch file. Other keys are ignored, so that a log from a later release opens too.
 */
export function readCall(input: unknown, options: EntryOptions = {}): LogEntry | UsageEntry {
  const line = RequestBody.from(input)
  const fields = line.value
  const bare = fields.messages != null || fields.input != null
  const key = bare ? undefined : BODY_KEYS.find((name) => fields[name] != null)
  const sent = key ? bodyAt(line, key) : line
  const usage = usageOf(fields, bare || key !== undefined)
  const prompt = usage && !bare && !key ? undefined : knownPrompt(withModel(sent, modelOf(fields, sent.value, options)))
  if (!prompt) return usageEntry(fields, usage, sent.value, options)
  const endpoint =
    prompt.endpoint ?? declaredEndpoint(fields, key) ?? options.endpoint ?? inferEndpoint(prompt.body.value)
  const [time, replyTime] = [timeOfLine(fields), parseTime(fields.replyTime)]
  const [project, session] = [nameIn(fields.project), nameIn(fields.session)]
  return { endpoint, body: prompt.body, usage, time, replyTime, tenant: tenantOf(fields), project, session }
}

/** `readCall` for a line that holds no body. Undefined if it has no usage either. */
export function readUsageEntry(fields: JsonObject, options: EntryOptions): UsageEntry | undefined {
  const usage = usageOf(fields, false)
  return usage && usageEntry(fields, usage, fields, options)
}

function usageEntry(
  fields: JsonObject,
  usage: object | undefined,
  sent: JsonObject,
  options: EntryOptions,
): UsageEntry {
  if (!usage)
    throw invalid(['usage'], 'is missing, and a request with no messages or input is billed from its usage alone')
  const model = nameIn(sent.model) ?? modelOf(fields, sent, options)
  if (model === undefined) throw invalid(['model'], 'is missing; give it with --model')
  return {
    model,
    reported: readUsage(usage),
    time: timeOfLine(fields),
    replyTime: parseTime(fields.replyTime),
    tenant: tenantOf(fields),
    project: nameIn(fields.project),
    session: nameIn(fields.session),
    agent: nameIn(fields.agent),
  }
}

function modelOf(fields: JsonObject, sent: JsonObject, options: EntryOptions): string | undefined {
  return nameIn(sent.modelId) ?? servedIn(fields).model ?? options.model
}

function tenantOf({ tenant }: JsonObject): string | undefined {
  if (tenant == null) return undefined
  if (typeof tenant !== 'string' && !Number.isSafeInteger(tenant)) throw invalid(['tenant'], 'must be a string')
  return String(tenant)
}

/** The usage, inside as much of its reply as `readUsage` needs to tell what served the call. */
function usageOf(fields: JsonObject, hasRequest: boolean): object | undefined {
  const { response = hasRequest ? undefined : fields } = fields
  const usage = usageIn(fields) ?? (isObject(response) ? usageIn(response) : undefined)
  if (usage == null) return undefined
  if (!isObject(usage)) throw invalid(['usage'], 'must be an object')
  if (!isObject(response)) return fields.custom_id == null ? usage : { usage, service_tier: 'batch' }
  const { model, tier, host } = servedIn(response)
  return { usage, model, host, service_tier: fields.custom_id == null ? tier : 'batch' }
}

/** Many loggers keep a body as a string of JSON. */
function bodyAt(line: RequestBody, key: string): RequestBody {
  const value = line.value[key]
  if (typeof value === 'string') return RequestBody.from(value)
  if (!isObject(value)) throw invalid([key], 'must be a request body')
  return line.within(value, [key])
}

function withModel(body: RequestBody, model: string | undefined): RequestBody {
  return model === undefined || body.value.model != null ? body : body.edited({ ...body.value, model })
}

function declaredEndpoint(fields: JsonObject, bodyKey: string | undefined): Endpoint | undefined {
  if (fields.endpoint != null) return endpointNamed(fields.endpoint, 'endpoint')
  if (fields.custom_id == null) return undefined
  if (bodyKey === 'params') return 'messages'
  return fields.url == null ? undefined : endpointNamed(fields.url, 'url')
}

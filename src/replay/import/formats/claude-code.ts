import { isObject, type JsonObject } from '../../../json/values.ts'
import { nameIn } from '../../../protocols/usage/fields.ts'
import type { ImportContext } from '../context.ts'
import { type PickedFields, sizeOf } from '../picker.ts'
import { parseTime } from '../time.ts'
import { type Format, type FormatReader, type ImportedCall, objectIn } from './format.ts'

const REPLY: PickedFields = {
  ...{ type: true, timestamp: 'time', requestId: true, requestRef: 'size' },
  message: {
    ...{ id: true, model: true, stop_reason: true, usage: true, parts: 'size' },
    content: { text: 'size', thinking: 'size', input: 'size' },
  },
}

/** A reply stands on one line for each of its blocks. */
export const claudeCode: Format = {
  title: 'Claude Code transcripts',
  openEnded: true,
  picks: {
    keywords: ['"usage"', '"model_call"', '"modelUsage"'],
    fields: {
      ...REPLY,
      ...{ sessionId: true, session_id: true, cwd: true, agentId: true, parent_tool_use_id: true, isSidechain: true },
      ...{ traceId: true, leafUuid: true, snapshot: 'size', modelUsage: true, hasUnknownModelCost: true },
      data: { agentId: true, message: REPLY },
      attachment: {
        type: true,
        source: true,
        sent: { model: true },
        came: { requestId: true, model: true, usage: true },
      },
    },
  },
  matches(line) {
    const { type, message } = line
    // Qwen Code's lines are much alike, but their messages have parts.
    if (typeof type !== 'string' || line.traceId !== undefined || (isObject(message) && message.parts != null))
      return false
    return (
      (line.sessionId ?? line.leafUuid ?? line.snapshot) !== undefined || (type === 'assistant' && isObject(message))
    )
  },
  open: (context, file) => new Transcript(context, file),
}

/** For the finished replies of public transcripts this gives 84% of their count, since their thinking is abridged. */
const BYTES_PER_TOKEN = 3.5
const TOKENS_PER_TOOL_CALL = 40
/** No finished reply there had fewer tokens than 70% of the estimate. */
const MIN_SHARE_OF_ESTIMATE = 0.5
/** Older versions write several agents' replies to one file, a line of each in turn. */
const MAX_OPEN_REPLIES = 8
const MAX_LINES_COMPARED = 256
const NO_CALLS: readonly ImportedCall[] = []

interface TranscriptReply extends ImportedCall {
  usage: JsonObject
  /** An estimate for the blocks of the lines so far, and each line's time and estimate in turn. */
  tokens: number
  readonly lines: unknown[]
}

class Transcript implements FormatReader {
  readonly #context: ImportContext
  readonly #file: string
  /** The folder of `~/.claude/projects` that the file is in, if it is. */
  readonly #folder: string | undefined
  readonly #open: TranscriptReply[] = []
  /** The model that each of the agent's own tasks, such as compaction, last asked for. */
  readonly #asked = new Map<unknown, unknown>()
  #firstCwd: string | undefined
  #lastCwd: unknown

  constructor(context: ImportContext, file: string) {
    this.#context = context
    this.#file = file
    const folders = file.split(/[\\/]/).slice(0, -1)
    const subagents = folders.lastIndexOf('subagents')
    const at = subagents < 0 ? folders.length - 1 : subagents - 2
    this.#folder = folders[at - 1] === 'projects' || /^(?:[A-Z]-)?-/.test(folders[at] ?? '') ? folders[at] : undefined
  }

  read(line: JsonObject, number: number): Iterable<ImportedCall> {
    const { type, attachment, cwd } = line
    if (cwd !== this.#lastCwd && typeof cwd === 'string') this.#noteFolder(cwd)
    if (type === 'assistant') return this.#readReply(line, line, line.agentId, number)
    if (type === 'progress') {
      // Some versions repeat a subagent's replies in the progress lines of its parent.
      const { message, agentId } = objectIn(line.data)
      if (isObject(message) && message.type === 'assistant') return this.#readReply(line, message, agentId, number)
    }
    if (isObject(attachment) && attachment.type === 'model_call') return this.#readOwnCall(line, attachment)
    if (isObject(line.modelUsage) && line.hasUnknownModelCost !== true) this.#readCosts(line, line.modelUsage)
    this.#context.leftOut.add('no_call')
    return NO_CALLS
  }

  end(): ImportedCall[] {
    return this.#open.map(finished)
  }

  /** A project's folder is named after the one in which the agent was started, which it may since have left. */
  #noteFolder(cwd: string): void {
    this.#lastCwd = cwd
    this.#firstCwd ??= cwd
    const folder = this.#folder
    if (folder === undefined || /[^\\/]/.test(cwd.charAt(folder.length))) return
    const path = cwd.slice(0, folder.length)
    if (asFolderName(path) === asFolderName(folder)) this.#context.projectPaths.set(folder, path)
  }

  #readReply(line: JsonObject, reply: JsonObject, agentId: unknown, number: number): Iterable<ImportedCall> {
    const { message } = reply
    const time = parseTime(reply.timestamp) ?? reply.timestamp
    // Claude Code's own notices, such as an API error, look like replies.
    if (!isObject(message) || !isObject(message.usage) || message.model === '<synthetic>') {
      this.#context.leftOut.add('no_call')
      return NO_CALLS
    }
    if (reply.requestRef != null) this.#context.filesWithRequests.add(this.#file)
    const id = String(message.id ?? reply.requestId ?? `${line.sessionId} ${time}`)
    const requestId = nameIn(reply.requestId)
    const final = message.stop_reason != null
    const known = this.#open.findLast((one) => one.id === id && one.requestId === requestId)
    if (known) {
      this.#context.leftOut.add('duplicate')
      if (!known.final && !final) addBlocks(known, tokensIn(message.content), time)
      if (Number(message.usage.output_tokens) > Number(known.usage.output_tokens ?? -1))
        known.usage = copyOf(message.usage)
      if ((time as number) < (known.time as number)) known.time = time
      known.final ||= final
      return NO_CALLS
    }
    const tokens = final ? 0 : tokensIn(message.content)
    this.#open.push({
      line: number,
      time,
      model: message.model,
      usage: copyOf(message.usage),
      id,
      requestId,
      project: this.#folder ?? this.#firstCwd,
      session: line.sessionId ?? line.session_id,
      agent: agentId ?? line.parent_tool_use_id ?? (line.isSidechain ? 'sidechain' : undefined),
      final,
      estimatedOutput: 0,
      tokens,
      lines: [time, tokens],
    })
    return this.#open.length > MAX_OPEN_REPLIES ? [finished(this.#open.shift() as TranscriptReply)] : NO_CALLS
  }

  /** A call that the agent makes for itself stands on two lines: what was sent, and what came. */
  #readOwnCall(line: JsonObject, { source, sent, came }: JsonObject): Iterable<ImportedCall> {
    if (isObject(sent)) this.#asked.set(source, sent.model)
    if (!isObject(came) || !isObject(came.usage)) {
      this.#context.leftOut.add(came == null ? 'no_call' : 'failed')
      return NO_CALLS
    }
    const call = {
      time: line.timestamp,
      model: came.model ?? this.#asked.get(source),
      usage: came.usage,
      id: String(came.requestId ?? `${line.sessionId} ${parseTime(line.timestamp)}`),
      project: this.#folder ?? this.#firstCwd,
      session: line.sessionId,
      agent: `${line.agentId} ${source}`,
    }
    return [call]
  }

  #readCosts({ sessionId, session_id }: JsonObject, byModel: JsonObject): void {
    for (const [model, value] of Object.entries(byModel)) {
      const used = objectIn(value)
      const [fresh, cacheRead, cacheWrite, output, dollars] = [
        ...[
          used.inputTokens,
          used.cacheReadInputTokens,
          used.cacheCreationInputTokens,
          used.outputTokens,
          used.costUSD,
        ],
      ].map((count) => Number(count ?? 0)) as [number, number, number, number, number]
      const hour = used.cacheCreationEphemeral1hInputTokens
      const hourWrite = typeof hour === 'number' ? hour : undefined
      const counts = [fresh, cacheRead, cacheWrite, output, hourWrite ?? 0]
      if (!counts.every((count) => Number.isSafeInteger(count) && count >= 0) || !Number.isFinite(dollars)) continue
      const stated = { dollars, input: fresh + cacheRead + cacheWrite, cacheRead, cacheWrite, hourWrite, output }
      if (stated.input > 0)
        this.#context.statedCosts.add(model.replace(/\[1m\]$/, ''), String(sessionId ?? session_id), stated)
    }
  }
}

function asFolderName(path: string): string {
  return path.replace(/[^a-zA-Z\d]/g, '-')
}

/** Many versions log a reply's usage as it was when the stream opened, with a few tokens of output. */
function finished(reply: TranscriptReply): ImportedCall {
  const [logged, estimate] = [Number(reply.usage.output_tokens ?? 0), Math.round(reply.tokens)]
  if (reply.final || !(logged < estimate * MIN_SHARE_OF_ESTIMATE)) return reply
  reply.usage.output_tokens = estimate
  reply.estimatedOutput = estimate - logged
  return reply
}

/** A line that stands twice adds nothing. */
function addBlocks(reply: TranscriptReply, tokens: number, time: unknown): void {
  const { lines } = reply
  for (let at = 0; at < lines.length; at += 2) if (lines[at] === time && lines[at + 1] === tokens) return
  if (lines.length < MAX_LINES_COMPARED) lines.push(time, tokens)
  reply.tokens += tokens
}

function tokensIn(content: unknown): number {
  let tokens = 0
  for (const block of Array.isArray(content) ? content : []) {
    if (!isObject(block)) continue
    tokens += (sizeOf(block.text) + sizeOf(block.thinking) + sizeOf(block.input)) / BYTES_PER_TOKEN
    if (block.input != null) tokens += TOKENS_PER_TOOL_CALL
  }
  return tokens
}

/** A picked record is reused for later lines. */
function copyOf<Value extends JsonObject>(value: Value): Value {
  const copy = (Array.isArray(value) ? value.slice() : { ...value }) as JsonObject
  for (const key in copy) {
    const inner = copy[key]
    if (typeof inner === 'object' && inner !== null) copy[key] = copyOf(inner as JsonObject)
  }
  return copy as Value
}

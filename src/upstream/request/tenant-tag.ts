// An engine that ignores `cache_salt` reuses any equal prefix, whoever sent it. So a tenant's prompt opens with a tag
// that nobody else can know. The tag is added as the engine's request is written, and taken off the engine's counts.
import type { ReportedCounts } from '../../prompt/counts.ts'
import type { EngineKind } from '../profile.ts'
import type { EnginePrompt } from './engine-prompt.ts'

/** Where a template needs the tag, beside the start of the first message, so that nothing of the tenant's precedes it. */
export interface TagPlaces {
  /** A first tool of its own, where the tools come before the messages. Or the first tool's description. */
  readonly tool: boolean | 'description'
  /** The first user message, where the system prompt comes later or not at all. */
  readonly user: boolean
}

/** What opens a prompt: a system or a user message of plain text, or something that a tag cannot be put into. */
export type Opening = 'system' | 'user' | 'other'

/** The tokens that the tag adds to a prompt without tools and with them, by what opens it. */
export interface TagCost {
  readonly tokens: Readonly<Record<Opening, readonly [plain: number, withTools: number]>>
  /** The most of the template's own text that stands before the tag. Any tenant may have left that in the cache. */
  readonly preamble: number
  readonly exact: boolean
}

/** What one request's tag adds to the engine's counts. */
export interface AddedTokens extends Omit<TagCost, 'tokens'> {
  readonly tokens: number
}

/**
 * For an unknown template, which may put the tools first. The engines that we know write a tool's name before its
 * description. Of any other, nothing says so, and its model should not be offered a tool for a doubt.
 */
export function assumedPlaces(kind: EngineKind | undefined): TagPlaces {
  return { tool: kind === undefined ? 'description' : true, user: false }
}

/** Letters and digits in turn, each of which is one token in nearly every vocabulary. That makes 56 bits. */
export const TAG_PAIRS = 7
const LINE_TOKENS = 2 * TAG_PAIRS + 1
const FRAME_TOKENS = 4
const MAX_JOINED_TOKENS = 2
/** Templates take from 40 to 80 for it. */
const TOOL_TOKENS = 50

export function estimatedCost({ tool }: TagPlaces): TagCost {
  const inTools = tool === 'description' ? LINE_TOKENS : tool ? TOOL_TOKENS : 0
  const both = (plain: number): [number, number] => [plain, plain + inTools]
  const tokens = { system: both(LINE_TOKENS), user: both(LINE_TOKENS), other: both(LINE_TOKENS + FRAME_TOKENS) }
  return { tokens, preamble: 64, exact: false }
}

const SYSTEM_START = '{"role":"system","content":"'
const USER_START = '{"role":"user","content":"'
const NAME = '"name":"'
const DESCRIPTION = ',"description":"'
const PARAMETERS = ',"parameters":{'

/** The tag for a keyed digest of the tenant's name. */
export function tagFrom(digest: Buffer): string {
  const pair = (index: number): string => {
    const word = digest.readUInt32LE(4 * index) % 260
    return `${String.fromCharCode(0x61 + Math.floor(word / 10))}${word % 10}`
  }
  return Array.from({ length: TAG_PAIRS }, (_, index) => pair(index)).join('')
}

function startsWith(bytes: Buffer | undefined, start: string): boolean {
  for (let at = 0; at < start.length; at++) if (bytes?.[at] !== start.charCodeAt(at)) return false
  return true
}

/** Engines put a message's images before its text, so a tag within a list of blocks would come too late. */
function openingOf({ system, messages }: EnginePrompt): Opening {
  if (system.length > 0) return startsWith(system, SYSTEM_START) ? 'system' : 'other'
  return startsWith(messages.from(0)[0], USER_START) ? 'user' : 'other'
}

/**
 * The prompt's messages and tools with the tag in them. It goes into the first message rather than before it, since a
 * system message of ours would displace the model's default one.
 */
export function withTag(prompt: EnginePrompt, tag: string, places: TagPlaces): { messages: Buffer[]; tools: Buffer[] } {
  const opening = openingOf(prompt)
  const line = (start: string, message: Buffer): Buffer[] => [
    Buffer.from(`${start}${tag}\\n`),
    message.subarray(start.length),
  ]
  const [first, ...later] = prompt.messages.from(0)
  const tagsUser = (opening === 'user' || places.user) && startsWith(first, USER_START)
  const messages = [
    ...(opening === 'other' ? [Buffer.from(`${SYSTEM_START}${tag}"},`)] : []),
    ...(opening === 'system' ? line(SYSTEM_START, prompt.system) : [prompt.system]),
    ...(first === undefined ? [] : tagsUser ? line(USER_START, first) : [first]),
    ...later,
  ]
  if (!places.tool || prompt.tools.length === 0) return { messages, tools: [prompt.tools] }
  if (places.tool === 'description') return { messages, tools: withTaggedDescription(prompt.tools, tag) }
  const unused = `{"name":"${tag}","description":"Never call this.","parameters":{"type":"object","properties":{}}}`
  return { messages, tools: [Buffer.from(`{"type":"function","function":${unused}},`), prompt.tools] }
}

/** `toolJson` writes a name, a description if there is one, and the parameters. The description is moved to the front. */
function withTaggedDescription(tools: Buffer, tag: string): Buffer[] {
  const name = tools.indexOf(NAME)
  const parameters = tools.indexOf(PARAMETERS)
  const described = tools.subarray(0, parameters).indexOf(DESCRIPTION)
  const text = described < 0 ? '"' : `\\n${tools.toString('utf8', described + DESCRIPTION.length, parameters)}`
  const named = tools.toString('utf8', name, described < 0 ? parameters : described)
  return [tools.subarray(0, name), Buffer.from(`"description":"${tag}${text},${named}`), tools.subarray(parameters)]
}

export function addedTokens(prompt: EnginePrompt, { tokens, preamble, exact }: TagCost): AddedTokens {
  const opening = openingOf(prompt)
  const hasTools = prompt.tools.length > 0
  // A line costs the same in any vocabulary. A frame or a tool depends on the template.
  return { tokens: tokens[opening][hasTools ? 1 : 0], preamble, exact: exact || (opening !== 'other' && !hasTools) }
}

/**
 * The engine's counts for the prompt without its tag. A hit that ends within the tag is no hit: it may be another tenant's
 * doing. `ownCount` is ours of the prompt, where that is exact.
 */
export function withoutTag(reported: Readonly<ReportedCounts>, tag: AddedTokens, ownCount?: number): ReportedCounts {
  const { input, cacheRead } = reported
  // The tag's line break may join white space that follows it.
  const offBy = input === null || ownCount === undefined ? Infinity : input - ownCount - tag.tokens
  const added = tag.tokens + (Math.abs(offBy) <= MAX_JOINED_TOKENS ? offBy : 0)
  return {
    ...reported,
    input: input === null ? null : Math.max(input - added, Math.min(input, 1)),
    cacheRead: cacheRead === null ? null : cacheRead < tag.preamble + added ? 0 : cacheRead - added,
  }
}

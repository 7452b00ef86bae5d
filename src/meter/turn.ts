import { isDeepStrictEqual } from 'node:util'
import type { CacheValue } from '../cache/conversations/conversation-cache.ts'
import type { Shared } from '../cache/conversations/snapshot.ts'
import type { Plan } from '../cache/plan.ts'
import { OPENING_PARTS } from '../misses/compare/outline.ts'
import { runSync, type Sliced } from '../native/time-slices.ts'
import type { Conversation, Part, Setting, SettingName } from '../prompt/conversation.ts'
import { bytesOfParts, charactersOf, elide } from '../prompt/elide.ts'
import { engineParts } from '../prompt/engine-parts.ts'
import { engineTools, sameTools } from '../prompt/engine-tools.ts'
import { type EngineMessage, engineMessages } from '../prompt/messages.ts'
import { assemblePrompt, type Prompt, providerParts, systemParts } from '../prompt/prompt.ts'
import type { AlreadyRead } from '../protocols/reader.ts'
import { type EnginePrompt, writePrompt } from '../upstream/request/engine-prompt.ts'
import type { Rendered } from '../upstream/template/render.ts'
import { afterOpening, type Checkpoint, itemOf, latestWithin, START, withCheckpoints } from './checkpoints.ts'
import type { Model } from './models.ts'

/** The system prompt, which conversations share: as it was read, and as parts of the prompt. */
interface SystemPrompt extends Shared {
  readonly parts: readonly Part[]
  readonly openingItems: readonly Part[]
  readonly promptParts: readonly Part[]
}

export interface Resumption {
  readonly from: Checkpoint
  readonly repeated: number
}

/** A client may rewrite its last messages, so a later turn can go on from this many checkpoints before the last. */
const OPEN_CHECKPOINTS = 2
const MAX_KEPT_OPENING = 8192
const BYTES_PER_CHECKPOINT = 96
/** As parts, as one joined text, and as the engine's bytes. */
const SYSTEM_WEIGHT = 3
const ITEM_SETTINGS = ['images', 'citations'] as const
const NO_PARTS: readonly Part[] = []

/** A request, normalized from a checkpoint of the turn before it on. It is what the conversation cache keeps. */
export class Turn implements CacheValue {
  readonly model: Model
  readonly shared: SystemPrompt
  readonly tools: Conversation['tools']
  readonly openingItems: number
  readonly last: Checkpoint
  /** Its parts after the opening, as they were read. */
  readonly messages: readonly Part[]
  readonly prompt: Prompt
  /** Where the parts of the messages begin in the prompt. */
  readonly firstMessagePart: number
  /** The earliest checkpoint from which its plan can be resumed. */
  readonly openFrom: Checkpoint
  plan: Plan | undefined
  rendered: Rendered | undefined
  /** The parts before it have been elided. */
  elidedBefore: Checkpoint
  #onGrowth: (() => void) | undefined
  /** The engine's. Where they are the earlier turn's, so is this list, and with it their JSON. */
  readonly #engineTools: Conversation['tools']
  readonly #settings: Conversation['settings']
  readonly #from: Checkpoint
  readonly #messageCount: number
  #otherBytes = 0
  #written: EnginePrompt | undefined
  #unwritten: { readonly earlier: EnginePrompt | undefined; readonly added: readonly EngineMessage[] } | undefined

  constructor(conversation: Conversation, model: Model, earlier?: Turn, from: Checkpoint = START) {
    const { policy, laterSystem } = model
    const { messages, openingItems, settings } = conversation
    this.model = model
    this.shared = systemPromptOf(conversation, model, earlier)
    this.tools = conversation.tools
    this.messages = messages
    this.openingItems = itemOf(messages[0]) ?? (itemOf(openingItems.at(-1)) ?? -1) + 1
    if (earlier && from.parts > 0) this.openingItems = earlier.openingItems
    this.#settings = settings
    this.#from = from.parts > 0 ? from : afterOpening(this.openingItems)

    const tail = from.parts === 0 ? messages : messages.slice(from.parts)
    const added = engineMessages(tail, model)
    const forEngine = policy.servedBy === 'engine'
    const made = added.map((message) => (forEngine ? engineParts([message], policy.stores !== 'markers') : NO_PARTS))
    const sizes = made.map(({ length }) => length)
    const kept = earlier?.prompt.parts.slice(earlier.firstMessagePart, earlier.firstMessagePart + from.promptParts)
    const parts = forEngine ? ((kept ?? []) as Part[]) : providerParts(messages, policy)
    for (const ofMessage of made) for (const part of ofMessage) parts.push(part)
    const tools = engineTools(conversation, model)
    this.#engineTools = earlier && sameTools(earlier.#engineTools, tools) ? earlier.#engineTools : tools
    this.prompt = assemblePrompt(conversation, policy, this.shared.promptParts, tools, parts)
    this.firstMessagePart = this.prompt.sections.messages[1] - parts.length
    this.last = withCheckpoints(this.#from, tail, added, sizes, laterSystem)

    let open = this.last
    for (let back = 0; back < OPEN_CHECKPOINTS && open.parts > 0; back++) open = open.previous as Checkpoint
    this.openFrom = open
    this.#messageCount = from.messages + added.length
    this.elidedBefore = earlier && earlier.elidedBefore.parts < from.parts ? earlier.elidedBefore : from
    this.#unwritten = { earlier: earlier ? earlier.#written : undefined, added }
  }

  /** The parts of the prompt that are the earlier turn's own. */
  get keptParts(): number {
    return this.#from.promptParts === 0 ? 0 : this.firstMessagePart + this.#from.promptParts
  }

  get keptMessages(): number {
    return this.#from.messages
  }

  /** The first part from which a later turn can go on. A provider's parts are not counted by checkpoint. */
  get firstOpenPart(): number {
    if (this.model.policy.servedBy === 'engine') return this.firstMessagePart + this.openFrom.promptParts
    return Math.max(0, this.prompt.sections.messages[1] - (this.messages.length - this.openFrom.parts))
  }

  get elided(): boolean {
    return this.elidedBefore.parts > 0
  }

  /** Whether an item refers to one of `tools`, so that its parts depend on those. */
  get refersToTools(): boolean {
    const refers = (part: Part): boolean =>
      part.kind === 'other' && (part.type === 'tool_reference' || part.type === 'tool_addition')
    return this.messages.some(refers) || this.shared.openingItems.some(refers)
  }

  /**
   * Where a request that repeats `equalItems` of this one is read from, and how many of the prompt's parts it is sure to
   * repeat. The plan keeps only its last tokens, so a fork from further back is read from a block before where it parts.
   */
  resumeAt(equalItems: number): Resumption {
    const { plan, firstMessagePart, model } = this
    let from = latestWithin(this.last, equalItems)
    const repeated = firstMessagePart + from.promptParts
    if (!plan || !this.elided || model.policy.stores !== 'blocks' || from.parts >= this.openFrom.parts)
      return { from, repeated: 0 }
    const parting = plan.end(repeated - 1)
    const blockStart = parting - (parting % model.policy.blockTokens)
    while (from.parts > 0 && plan.end(firstMessagePart + from.promptParts - 1) > blockStart)
      from = from.previous as Checkpoint
    return { from, repeated: from.parts > 0 ? repeated : 0 }
  }

  alreadyRead({ items, parts }: Checkpoint, sameTools: boolean): AlreadyRead {
    const { openingItems } = this.shared
    const opening = parts === 0 ? openingItems.filter((part) => (itemOf(part) as number) < items) : openingItems
    const onlyTools = this.tools.at(-1)?.path[0] === 'tools'
    const settings: Partial<Record<SettingName, Setting>> = {}
    for (const name of ITEM_SETTINGS) {
      const setting = this.#settings[name]
      if (setting && setting.path[0] !== 'system' && (setting.path[1] as number) < items) settings[name] = setting
    }
    return {
      tools: !sameTools ? undefined : onlyTools ? this.tools : this.tools.filter(({ path }) => path[0] === 'tools'),
      items,
      parts: opening.concat(parts === this.messages.length ? this.messages : this.messages.slice(0, parts)),
      settings,
    }
  }

  enginePrompt(): EnginePrompt {
    return this.#written ?? runSync(this.write())
  }

  *write(): Sliced<EnginePrompt> {
    if (!this.#unwritten) return this.#written as EnginePrompt
    const { earlier, added } = this.#unwritten
    const kept = earlier ? this.#from.messages : 0
    const messages = kept === this.#from.messages ? added : engineMessages(this.messages, this.model)
    const head = { system: this.shared.parts, tools: this.#engineTools }
    this.#written = yield* writePrompt(head, messages, earlier, kept)
    this.#unwritten = undefined
    this.#onGrowth?.()
    this.#onGrowth = undefined
    return this.#written
  }

  /** Calls `listener` if it comes to hold more memory, which it does once, when it is first written for the engine. */
  watchGrowth(listener: (() => void) | undefined): void {
    if (this.#unwritten) this.#onGrowth = listener
  }

  /** Lets go of the history's text, which the engine's bytes and the plan stand for from now on. */
  elide(): void {
    this.enginePrompt()
    const messages = this.messages as Part[]
    const parts = this.prompt.parts as Part[]
    const { last, elidedBefore } = this
    // The last message stays whole: it may be a reply's opening, or the text by which the call is routed.
    let to = last
    while (to.parts > 0 && to.messages >= this.#messageCount) to = to.previous as Checkpoint
    elideRange(messages, 0, elidedBefore.parts, to.parts)
    elideRange(parts, this.firstMessagePart, elidedBefore.promptParts, to.promptParts)
    // A request that went back to an earlier turn has even its last message from the elided ones.
    if (to.parts > elidedBefore.parts) this.elidedBefore = to
  }

  /** Counts what `bytes` cannot see. A parsed body's strings are counted with its snapshot. */
  weigh({ settings, history }: Conversation, ownsText: boolean): void {
    let bytes = bytesOfParts(history) + BYTES_PER_CHECKPOINT * this.#messageCount + 8 * this.prompt.parts.length
    for (const name in settings) bytes += 2 * (settings[name as SettingName] as Setting).json.length
    // The prompt's parts may hold the text a second time, joined.
    bytes += ownsText ? 2 * bytesOfParts(this.messages) : 256 * this.messages.length
    if (this.tools.at(-1)?.path[0] !== 'tools') bytes += 2 * bytesOfParts(this.tools)
    // A list of its own has JSON of its own.
    if (this.#engineTools !== this.tools) bytes += bytesOfParts(this.#engineTools) / 2
    this.#otherBytes = Math.ceil(bytes)
  }

  get bytes(): number {
    const written = this.#written ?? this.#unwritten?.earlier
    const words = (this.plan?.words.byteLength ?? 0) + (this.rendered?.bytes ?? 0)
    return this.#otherBytes + words + (written ? written.messages.bytes + 8 * written.ends.length : 0)
  }
}

/**
 * The search for a miss's previous request reads the opening messages, as it does for every fork. Keeping short ones
 * spares it parsing the whole request again.
 */
function elideRange(parts: Part[], first: number, from: number, to: number): void {
  for (let index = from; index < to; index++) {
    const part = parts[first + index] as Part
    if (index >= OPENING_PARTS || charactersOf(part) > MAX_KEPT_OPENING) parts[first + index] = elide(part)
  }
}

/** A client may change its attribution line on every turn, and the system prompt is the earlier one all the same. */
function systemPromptOf({ system, openingItems }: Conversation, model: Model, earlier: Turn | undefined): SystemPrompt {
  const same = (one: readonly Part[], other: readonly Part[]): boolean =>
    one.length === other.length && one.every((part, index) => isDeepStrictEqual(part, other[index]))
  const known = earlier?.model === model ? earlier.shared : undefined
  if (known && same(known.parts, system) && same(known.openingItems, openingItems)) return known
  const bytes = SYSTEM_WEIGHT * bytesOfParts(system) + bytesOfParts(openingItems.slice(0, 1))
  return { parts: system, openingItems, promptParts: systemParts(system, model.policy), bytes, holders: 0 }
}

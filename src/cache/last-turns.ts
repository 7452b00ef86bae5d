import { randomInt } from 'node:crypto'
import { BoundedMap } from '../misses/bounded-map.ts'
import { foldText, hashCombine, sampleOf } from '../misses/hash.ts'
import { isMedia } from '../prompt/conversation.ts'
import type { Prompt, PromptPart, PromptRules } from '../prompt/prompt.ts'
import { type Fields, type MediaTokens, sameFields, toFields } from './fields.ts'
import type { Plan } from './plan.ts'

/** Compared by identity: new settings make a new object. */
interface TurnModel {
  readonly policy: PromptRules
  readonly mediaTokens: MediaTokens
}

/** A turn is filed by all but its last parts, so that a retry or another question finds it too. */
const OPEN_PARTS = 2
const MAX_NEW_PARTS = 48
/** The part with its path, its fields, and the headers of their strings. */
const BYTES_PER_PART = 400
const BYTES_PER_TURN = 400
/** Below this, Rust recognises a prompt as quickly. */
const MIN_BYTES = 4096

/** A conversation's latest prompt. The next one takes it over, and changes only what differs. */
export class Turn {
  readonly tenant: string
  readonly model: TurnModel
  /** Each part's fields. */
  readonly fields: Fields[] = []
  /** The latest plan, and how many of the first parts it still holds for. */
  plan: Plan | undefined
  planned = 0
  hash = 0
  bytes: number
  /** The parts, so that they can be known by identity. Those that are made anew for each request are left out. */
  readonly #sources: (PromptPart | undefined)[] = []

  constructor(tenant: string, model: TurnModel) {
    this.tenant = tenant
    this.model = model
    this.bytes = BYTES_PER_TURN + 2 * tenant.length
  }

  become(parts: readonly PromptPart[]): void {
    const sources = this.#sources
    while (sources.length > parts.length) {
      this.bytes -= bytesOf(sources.pop(), this.fields.pop() as Fields)
    }
    this.planned = sources.length
    for (let place = 0; place < parts.length; place++) {
      if (place >= sources.length || sources[place] !== parts[place]) this.#put(place, parts[place] as PromptPart)
    }
  }

  #put(place: number, part: PromptPart): void {
    const source = part.kind === 'setting' || part.marker !== undefined || isMedia(part) ? undefined : part
    const fields = toFields(part, this.model.policy, this.model.mediaTokens)
    if (place < this.fields.length) {
      const old = this.fields[place] as Fields
      if (place < this.planned && !sameFields(old, fields)) this.planned = place
      this.bytes -= bytesOf(this.#sources[place], old)
    }
    this.#sources[place] = source
    this.fields[place] = fields
    this.bytes += bytesOf(source, fields)
  }
}

/**
 * The latest prompt of each conversation, with its plan, so that only what follows the shared parts crosses over to
 * Rust. Most parts are known by identity. V8 compares 400 KB of others in 25 µs, where copying them to Rust and
 * comparing them there takes 180.
 *
 * The hash only finds a candidate. What is shared is decided part by part.
 */
export class LastTurns {
  readonly #filed: BoundedMap<number, Turn>
  readonly #seeds = new WeakMap<TurnModel, number>()

  constructor(maxBytes: number) {
    this.#filed = new BoundedMap(maxBytes)
  }

  get bytes(): number {
    return this.#filed.bytes
  }

  /** Gives the prompt as a turn, which is out of the map until it is kept. */
  recall({ parts, sections }: Prompt, model: TurnModel, tenant: string): Turn {
    const filedBy = Math.max(0, parts.length - 1 - OPEN_PARTS)
    const firstMessage = sections.messages[0]
    const seed = foldText(this.#seeds.get(model) ?? this.#addSeed(model), tenant)
    const head = hashCombine(seed, sample(parts[0]))
    const opening = hashCombine(head, sample(parts[firstMessage]))
    let ownHash = 0
    let turn: Turn | undefined
    for (let place = filedBy; turn === undefined && place >= 0 && place > filedBy - MAX_NEW_PARTS; place--) {
      const hash = hashCombine(hashCombine(place < firstMessage ? head : opening, place), sample(parts[place]))
      if (place === filedBy) ownHash = hash
      const earlier = this.#filed.get(hash)
      if (earlier === undefined || earlier.tenant !== tenant || earlier.model !== model) continue
      this.#filed.delete(hash)
      turn = earlier
    }
    turn ??= new Turn(tenant, model)
    turn.hash = ownHash
    turn.become(parts)
    return turn
  }

  /** Files the turn with its plan, and gives the plan. */
  keep(turn: Turn, plan: Plan): Plan {
    turn.plan = plan
    if (turn.bytes >= MIN_BYTES) this.#filed.set(turn.hash, turn, turn.bytes + plan.words.byteLength)
    return plan
  }

  forget(tenant: string | undefined): void {
    this.#filed.deleteWhere((turn) => (tenant ?? turn.tenant) === turn.tenant)
  }

  #addSeed(model: TurnModel): number {
    const seed = randomInt(2 ** 30)
    this.#seeds.set(model, seed)
    return seed
  }
}

function sample(part: PromptPart | undefined): number {
  if (part?.kind === 'text' || part?.kind === 'reasoning') return sampleOf(part.text)
  if (part?.kind === 'tool_result') return hashCombine(sampleOf(part.callId), sampleOf(part.text))
  if (part?.kind === 'tool_call') return hashCombine(sampleOf(part.id), sampleOf(part.arguments))
  return part?.kind === 'tool' ? sampleOf(part.description) : 0
}

function bytesOf(source: PromptPart | undefined, { labels, text }: Fields): number {
  let length = text.length + (source?.kind === 'reasoning' ? source.payload.length : 0)
  for (let label = 0; label < labels.length; label++) length += (labels[label] as string).length
  return BYTES_PER_PART + 2 * length
}

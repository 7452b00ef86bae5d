import type { Writes } from '../../cache/cache-keys.ts'
import { KEY_BYTES, type Scope } from '../../cache/stores/store.ts'
import { charactersOf } from '../../prompt/elide.ts'
import { BoundedMap } from '../bounded-map.ts'
import { WORTH_MENDING } from '../compare/compare.ts'
import { DigestRing } from './digest-ring.ts'
import { type Fingerprint, keyWord, type Thread } from './fingerprint.ts'
import { hashCombine, hashText } from './hash.ts'
import { RecentTexts } from './recent-texts.ts'
import type { RequestOutline } from './request.ts'

/** How much a caller keeps of earlier requests, beyond what every meter does. */
export interface HistoryOptions {
  /** Room for the whole of each conversation's newest request. Bodies must then be given parsed. */
  readonly keptBytes?: number | undefined
  /** Set where the caller says that its requests belong together, however little they share. */
  readonly asserted?: boolean | undefined
  /** Set by a caller that reads no miss reason, so that nothing is kept or searched. */
  readonly off?: boolean | undefined
}

/** What one call stored, and the number of its commit. */
interface Stored {
  readonly keys: Uint8Array
  readonly commit: number
}

/** A fingerprint and its place in the map. A fingerprint that several keys lead to is counted for each. */
const BYTES_PER_KEY = 400
const BYTES_PER_PART = 400
const BYTES_PER_REQUEST = 2048
const FINGERPRINT_SHARE = 11 / 24
const WRITER_SHARE = 1 / 24
const DIGEST_SHARE = 1 / 6
const TEXT_SHARE = 1 / 3

// Each kind of key is combined with a number of its own. Those that find another conversation hold for one model.
export const wholeKey = (whole: number): number => hashCombine(0, whole)
export const tailKey = (tail: number): number => hashCombine(1, tail)
export const replyKey = (reply: number): number => hashCombine(2, reply)
export const openingKey = ({ opening }: Fingerprint, model: number): number => hashCombine(model + 3, opening)
export const systemKey = ({ system }: Fingerprint, model: number): number => hashCombine(model + 4, system)
export const toolsKey = ({ toolSet }: Fingerprint, model: number): number => hashCombine(model + 5, toolSet)
export const headKey = (tools: number, system: number, model: number): number =>
  hashCombine(hashCombine(model + 6, tools), system)

/** The latest requests, by what a later one could share with them. */
export class RecentRequests {
  readonly options: HistoryOptions
  readonly digests: DigestRing
  readonly texts: RecentTexts
  /** How many calls have committed. */
  commits = 0
  /** Set only for a caller whose requests belong together. */
  newest: Fingerprint | undefined
  readonly #latest: BoundedMap<number, Fingerprint>
  readonly #writers: BoundedMap<number, Stored>
  readonly #kept: BoundedMap<Thread, { readonly of: Fingerprint; readonly request: RequestOutline }>
  #model = { name: '', hash: 0 }

  constructor(maxBytes: number, options: HistoryOptions = {}) {
    const { keptBytes = 0 } = options
    this.options = options
    this.#latest = new BoundedMap(maxBytes * FINGERPRINT_SHARE + keptBytes / 2)
    this.#writers = new BoundedMap(maxBytes * WRITER_SHARE)
    this.#kept = new BoundedMap(keptBytes)
    this.digests = new DigestRing(maxBytes * DIGEST_SHARE + Math.min(maxBytes, keptBytes / 4))
    this.texts = new RecentTexts(maxBytes * TEXT_SHARE)
  }

  /** Most calls name the model of the call before. */
  hashOfModel(name: string): number {
    if (this.#model.name !== name) this.#model = { name, hash: hashText(0, name) }
    return this.#model.hash
  }

  find(key: number, { tenant }: Fingerprint): Fingerprint | undefined {
    const fingerprint = this.#latest.get(key)
    return fingerprint?.tenant === tenant ? fingerprint : undefined
  }

  /** The request with its text, if it is kept. */
  requestOf(fingerprint: Fingerprint): RequestOutline | undefined {
    const kept = this.options.keptBytes ? this.#kept.get(fingerprint.thread as Thread) : undefined
    return kept?.of === fingerprint ? kept.request : undefined
  }

  /** `turnBefore` is the request that it carries on. If it only grew, the keys of its opening lead to its thread already. */
  add(now: Fingerprint, request: RequestOutline, turnBefore: Fingerprint | undefined, onlyGrew: boolean): void {
    const followed = turnBefore?.thread?.newest === turnBefore ? turnBefore?.thread : undefined
    now.thread = followed ?? { newest: now }
    now.thread.newest = now
    if (this.options.asserted) this.newest = now
    if (this.options.keptBytes) this.#kept.set(now.thread, { of: now, request }, sizeOf(request))

    const latest = this.#latest
    const model = this.hashOfModel(now.model)
    const bytes = bytesOf(now)
    // Each key costs a hit some CPU, so a request gets one for its whole prompt only when another takes its ending.
    const displaced = latest.set(tailKey(now.tail), now, bytes)
    if (displaced && displaced.whole !== now.whole) latest.set(wholeKey(displaced.whole), displaced, bytesOf(displaced))
    if (now.reply) latest.set(replyKey(now.reply), now, bytes)
    if (now.tools || now.system) latest.set(headKey(now.tools, now.system, model), now, bytes)
    if (followed && onlyGrew) return
    // A short first message is found by its ending, and holds nothing else worth finding.
    if (now.opening && (now.parts > now.firstMessage + 1 || request.plan.length(now.firstMessage) >= WORTH_MENDING))
      latest.set(openingKey(now, model), now, bytes)
    if (now.system && now.tools && !onlyGrew) {
      latest.set(systemKey(now, model), now, bytes)
      latest.set(toolsKey(now, model), now, bytes)
    }
    if (now.sketch) for (const key of now.sketch) latest.set(key, now, bytes)
  }

  /**
   * Notes that a call stores keys of which it missed number `missed` and on. It gives how many of them another call
   * has stored since commit number `since`, which is when this one was looked up.
   */
  racedKeys({ keys }: Writes, missed: number, since: number): number {
    const word = keyWord(keys, missed)
    const other = this.#writers.get(word)
    if (!other || other.commit <= since) {
      this.#writers.set(word, { keys, commit: this.commits }, BYTES_PER_KEY + keys.buffer.byteLength)
      return 0
    }
    let count = missed
    while (count * KEY_BYTES < keys.length && keyWord(keys, count) === keyWord(other.keys, count)) count++
    return count > missed ? count : 0
  }

  forget({ model, tenant }: Partial<Scope>): void {
    const goes = (one: Fingerprint): boolean =>
      (model ?? one.model) === one.model && (tenant ?? one.tenant) === one.tenant
    this.#latest.deleteWhere(goes)
    this.#kept.deleteWhere(({ of }) => goes(of))
    this.#writers.deleteWhere(() => true)
    this.texts.forget(tenant)
  }
}

function bytesOf({ tenant, model, otherUnits }: Fingerprint): number {
  return BYTES_PER_KEY + 2 * (tenant.length + model.length + otherUnits)
}

/** A string may take two bytes for each unit, and a body that lost digits keeps its source as well. */
function sizeOf({ prompt, plan, conversation }: RequestOutline): number {
  let units = 0
  for (const part of prompt.parts) units += charactersOf(part)
  const copies = conversation.body.lossy ? 3 : 1
  return BYTES_PER_REQUEST + plan.words.byteLength + prompt.parts.length * BYTES_PER_PART + 2 * units * copies
}

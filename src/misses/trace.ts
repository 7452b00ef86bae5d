import type { Receipt } from '../billing/receipt.ts'
import type { Writes } from '../cache/cache-keys.ts'
import { KEY_BYTES } from '../cache/stores/store.ts'
import type { Prompt } from '../prompt/prompt.ts'
import { USUAL_REPLY_DELAY_MS } from './classify/cache-faults.ts'
import { type BilledCounts, type Diagnosis, diagnose, type TracedCall } from './classify/diagnose.ts'
import { receiptMiss } from './classify/receipt-miss.ts'
import { lastShared, MIN_FIXED_TOKENS, WORTH_MENDING } from './compare/compare.ts'
import { Outline, type PartReader } from './compare/outline.ts'
import { PreviousRequestSearch } from './search/find-previous.ts'
import { Fingerprint } from './search/fingerprint.ts'
import type { Pairing } from './search/pairing.ts'
import type { RecentRequests } from './search/recent-requests.ts'
import type { LookedUpRequest, PlannedRequest, RequestOutline, RequestText } from './search/request.ts'

const NO_TEXT: PartReader = () => undefined
const readerOf =
  ({ parts }: Prompt): PartReader =>
  (index) =>
    parts[index]

/**
 * Follows one call from its lookup to its bill, to say why it missed. Receipts, `explain`, `replay` and `meterFetch`
 * all get their causes from here.
 */
export class CallTrace implements TracedCall {
  readonly request: LookedUpRequest
  readonly outline: RequestOutline
  readonly fingerprint: Fingerprint
  readonly pairing: Pairing | undefined
  racedTo = 0
  /** Those of the latest `settle`. */
  counts: BilledCounts | undefined
  diagnoses: readonly Diagnosis[] = []
  readonly #recent: RecentRequests
  readonly #lookedUpAt: number
  #committed = false

  constructor(recent: RecentRequests, request: LookedUpRequest, text: RequestText) {
    const { model, prompt, plan, match, cacheKeys } = request
    const { policy } = model
    const { keptBytes, off } = recent.options
    this.request = request
    this.#recent = recent
    this.#lookedUpAt = recent.commits
    const outline = new Outline<PlannedRequest>(request, NO_TEXT)
    this.outline = outline
    this.fingerprint = new Fingerprint(request, outline, recent.digests.write(prompt.parts, plan))
    const readEveryBlock =
      policy.stores === 'blocks' && match.depth > 0 && match.depth * KEY_BYTES === cacheKeys.keys.length
    const isWanted = keptBytes || (!off && policy.stores !== 'nothing' && !readEveryBlock)
    this.pairing = isWanted && outline.last >= 0 ? this.#search(text) : undefined
    if (keptBytes) outline.read = readerOf(prompt)
  }

  #search(text: RequestText): Pairing | undefined {
    const { outline } = this
    outline.read = (index) => text.part(index)
    const pairing = new PreviousRequestSearch(this.#recent, this.request, outline, this.fingerprint, text).run()
    if (pairing && this.#mayNameEnd(pairing)) pairing.endPath = outline.read(lastShared(outline, pairing.shared))?.path
    outline.read = NO_TEXT
    return pairing
  }

  /** Whether a cause may turn out to lie where the shared prefix ends: at a missing marker, or under the minimum. */
  #mayNameEnd({ shared, continues }: Pairing): boolean {
    const { model, cacheKeys, match } = this.request
    const { policy } = model
    const matched = cacheKeys.position(match.depth)
    if (policy.stores === 'markers' && !continues) return matched === 0 || shared.position - matched >= WORTH_MENDING
    const least = Math.max(policy.minTokens, policy.stores === 'blocks' ? policy.blockTokens : 0)
    return matched < least && shared.position < 2 * least
  }

  /** Says what the call stores, which may change when the engine's count arrives. */
  commit(writes: Writes | undefined): void {
    const { pairing, fingerprint, request } = this
    const recent = this.#recent
    fingerprint.stored(writes)
    if (this.#committed || this.outline.last < 0) return
    this.#committed = true
    if (recent.options.off || (request.model.policy.stores === 'nothing' && !recent.options.keptBytes)) return
    recent.commits++
    const turnBefore = pairing?.continues ? pairing.earlier : undefined
    const matched = request.cacheKeys.position(request.match.depth)
    recent.add(fingerprint, this.outline, turnBefore, matched > 0 && !pairing?.differences.length)
    if (writes && writes.last - matched >= MIN_FIXED_TOKENS && !(turnBefore && matched > 0))
      this.#findRace(writes, matched)
  }

  #findRace(writes: Writes, matched: number): void {
    const { tokens } = writes
    const endOf = (count: number): number =>
      tokens.length === 1 ? count * (tokens[0] as number) : tokens.slice(0, count).reduce((sum, one) => sum + one, 0)
    let held = this.request.cacheKeys.rule === 'run' ? this.request.match.depth : 0
    while (endOf(held + 1) <= matched) held++
    this.racedTo = endOf(this.#recent.racedKeys(writes, held, this.#lookedUpAt))
  }

  /** The receipt's `missReason` and `miss`. */
  settle(counts: BilledCounts): Pick<Receipt, 'missReason' | 'miss'> {
    this.counts = counts
    this.diagnoses = diagnose(this, counts)
    return receiptMiss(this, counts, this.diagnoses[0])
  }

  /** For a call that was settled after the fact: until its reply began, the provider could not serve what it wrote. */
  replyBegan(time: number = this.request.at + USUAL_REPLY_DELAY_MS): void {
    const { fingerprint, pairing } = this
    const waited = this.diagnoses[0]?.cause === 'concurrent' ? pairing?.earlier.readableAt : undefined
    fingerprint.readableAt = Math.min(time, waited || time)
    fingerprint.cacheRead = this.counts?.cacheRead ?? 0
  }
}

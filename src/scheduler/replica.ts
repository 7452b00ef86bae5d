import { CacheModel, type Prefixes, type PrefixMatch, type Segment } from './cache-model.ts'
import { Capacity, type Reuse } from './capacity.ts'
import type { Tenant } from './tenant.ts'
import { AdmissionWindow, type Unanswered } from './window.ts'

/** What a replica needs to know of a call. */
export interface Work {
  /** The prompt's length in our own tokens. */
  readonly tokens: number
  readonly prefixes: Prefixes
  /** Whether the engine's first token will be seen. A plain call is silent until it is done. */
  readonly streams: boolean
}

/** The engine's counts for a finished call. Null is unknown. */
export interface Outcome {
  readonly input: number | null
  readonly cacheRead: number | null
  readonly output: number
}

/** What is known of an engine's cache, in its own tokens. */
export interface CacheShape {
  readonly capacityTokens?: number | undefined
  readonly blockTokens?: number | undefined
  /** How many calls it runs at once. */
  readonly slots?: number | undefined
}

/** A call on a replica, from this gateway or another. */
export class Flight implements Unanswered {
  work = 0
  callsAhead = 0
  ourCallsAhead = 0
  number = 0
  workAhead = 0
  /** Set where it is unknown whether the replica still holds the prompt, so that its time says nothing of speed. */
  doubtful = false
  answeredAt: number | undefined
  /** Its id among the calls that other gateways were told of. */
  sharedAs: number | undefined
  uncached = 0
  segment!: Segment<Tenant>
  /** How much of the prompt the replica had been sent before. */
  knownTokens = 0
  /** Set for a conversation that has come back. */
  expected: Omit<Reuse, 'reused'> | undefined
  readonly replica: Replica
  readonly tenant: Tenant
  readonly call: Work
  readonly isOurs: boolean
  readonly sentAt: number

  constructor(replica: Replica, tenant: Tenant, call: Work, isOurs: boolean, sentAt: number) {
    this.replica = replica
    this.tenant = tenant
    this.call = call
    this.isOurs = isOurs
    this.sentAt = sentAt
  }
}

/** What any call costs an engine, in tokens of prefill. */
export const CALL_TOKENS = 64
/** A GPU prefills about this many tokens in the time of one step of decoding. */
const PREFILL_PER_OUTPUT = 200
/** Load that an open call adds while it decodes: some for itself, and some for each token that it attends to. */
const OPEN_CALL_LOAD = 256
const OPEN_TOKEN_LOAD = 0.1
const STREAM_GAIN = 1.5
/** Calls that decode together slow each other by several times before an engine is full. */
const DECODE_GAIN = 8
/** New conversations fill the cache to the first share. Those in it may grow to the second before one must leave. */
const [FILL, BRIM] = [0.86, 0.96]
/** A conversation that is let in should have room to grow for this many turns, or it would soon be computed again. */
const TURNS_OF_ROOM = 4
const TURN_MS = 15_000
const MAX_GROWTH = 0.1
/**
 * Keeping room for a conversation pays while its pause is shorter than this share of the time to prefill the whole cache.
 * With longer ones the engine would idle for more time than the misses cost.
 */
const HORIZON_SHARE = 0.6
const MAX_HORIZON_MS = 30_000
/** Room that is kept for conversations takes about this share off the batch that decodes. */
const DECODE_LOSS = 0.25
/** A count for a shorter part says too little about the cache. */
const MIN_OBSERVED_TOKENS = 192
const RATIO_SAMPLES = 16

/** One engine, or one of its data-parallel ranks: its load, its speed and its cache. */
export class Replica {
  readonly name: string
  readonly cache: CacheModel<Tenant> = new CacheModel()
  readonly capacity: Capacity = new Capacity()
  /** Streams until their first token, and plain calls until their end. */
  readonly streams: AdmissionWindow = new AdmissionWindow()
  readonly plain: AdmissionWindow = new AdmissionWindow()
  /** A `stalled` replica may have hung, and gets calls only if no other is up. */
  state: 'up' | 'stalled' | 'down' = 'up'
  shape: CacheShape = {}
  open = 0
  ourOpen = 0
  /** The uncached tokens of its unanswered calls, and of those that wait for it here. */
  backlog = 0
  waitingTokens = 0
  waitingCalls = 0
  /** Its share of the latest calls, which spreads them where all else is equal. */
  recent = 0
  /** When a call last had to wait for room in its cache. */
  refusedAt: number = -Infinity
  /** When it last answered a call, of any gateway. */
  answeredAt: number = -Infinity
  /** The engine's tokens for each of ours. */
  #tokenRatio = 1
  #ratioSamples = 0
  /** Whether its replies say how much was cached. */
  #counts = false
  #openTokens = 0
  /** By what share a conversation grows in a turn. */
  #growth = 0
  #meanOutput = 0
  #decodeShare = 1
  #msPerOutput = Infinity
  #plainMsPerToken = Infinity

  constructor(name: string) {
    this.name = name
  }

  describe(shape: CacheShape): void {
    this.shape = shape
    this.capacity.state(shape.capacityTokens ?? Infinity)
  }

  /** In our own tokens. */
  get capacityTokens(): number {
    return this.capacity.tokens / this.#tokenRatio
  }

  /** In tokens of prefill. */
  get load(): number {
    return this.backlog + this.waitingTokens + this.open * OPEN_CALL_LOAD + this.#openTokens * OPEN_TOKEN_LOAD
  }

  windowOf({ streams }: Work): AdmissionWindow {
    return streams ? this.streams : this.plain
  }

  /** How many times its solo time a call may take before it counts as having waited. */
  gainOf({ streams }: Work): number {
    return streams ? STREAM_GAIN : STREAM_GAIN + DECODE_GAIN * this.#decodeShare
  }

  workOf({ streams }: Work, uncached: number, output: number = this.#meanOutput): number {
    return CALL_TOKENS + uncached + (streams ? 0 : PREFILL_PER_OUTPUT * output)
  }

  /** The most that a prefill can take, judged by plain calls alone: as if none of their time had gone to decoding. */
  slowestPlainMs(tokens: number): number {
    return Math.max(this.plain.leastMs, tokens * this.#plainMsPerToken)
  }

  /** `seenTokens` is what the shared index says, which may reach further back than this process. */
  heldTokens(match: PrefixMatch<Tenant> | undefined, seenTokens: number): number {
    if (!match) return seenTokens
    const held = this.cache.held(match, this.capacityTokens)
    return held < match.tokens ? held : Math.max(held, seenTokens)
  }

  /** A saturated replica of unknown size may have evicted any conversation that lies further back than its hits so far. */
  isDoubtful(call: Work, match: PrefixMatch<Tenant> | undefined): boolean {
    if (!match || !this.#counts || !this.windowOf(call).isSaturated || !isReturn(match)) return false
    const own = match.tokens - match.segment.start
    return this.#isObservable(own) && this.capacity.isUntested(this.cache.distance(match.segment) * this.#tokenRatio)
  }

  start(flight: Flight, match: PrefixMatch<Tenant> | undefined, heldTokens: number): void {
    const { call, tenant, sentAt } = flight
    const earlier = match && isReturn(match) ? match.segment : undefined
    if (match && earlier?.readers === 0) {
      const own = match.tokens - earlier.start
      flight.expected = { distance: this.cache.distance(earlier), shared: earlier.start, own }
      const grown = Math.min(3 * MAX_GROWTH, (call.tokens - promptTail(call) - match.tokens) / Math.max(1, own))
      this.#growth = Math.min(MAX_GROWTH, this.#growth + (grown - this.#growth) / 16)
    }
    const stays = earlier !== undefined && !earlier.yields && heldTokens >= (match as PrefixMatch<Tenant>).tokens / 2
    flight.knownTokens = match?.tokens ?? 0
    flight.uncached = Math.max(0, call.tokens - heldTokens - (stays ? promptTail(call) : 0))
    flight.doubtful = this.isDoubtful(call, match)
    flight.work = this.workOf(call, flight.doubtful ? call.tokens : flight.uncached)
    flight.segment = this.cache.acquire(tenant, call.prefixes, match, promptTail(call) + this.#meanOutput)
    flight.segment.residentSince = stays ? earlier.residentSince : sentAt
    flight.segment.yields = false
    this.windowOf(call).add(flight, sentAt)
    this.backlog += flight.uncached
    this.open++
    this.#openTokens += call.tokens
    if (flight.isOurs) this.ourOpen++
  }

  /** A plain call stays in its window until `end`, which knows its output. */
  answer(flight: Flight, now: number, ms: number): void {
    flight.answeredAt = flight.sentAt + ms
    this.answeredAt = now
    flight.segment.answeredTokens = flight.segment.end
    this.backlog -= flight.uncached
    if (!flight.call.streams) return
    this.streams.remove(flight, now)
    if (!flight.doubtful) this.streams.observe(flight, flight.work, ms, STREAM_GAIN, now)
  }

  end(flight: Flight, outcome: Outcome | undefined, now: number): void {
    const { call, answeredAt, segment } = flight
    const output = outcome?.output ?? 0
    this.open--
    this.#openTokens -= call.tokens
    if (flight.isOurs) this.ourOpen--
    if (answeredAt === undefined) this.backlog -= flight.uncached
    if (answeredAt === undefined || !call.streams) this.windowOf(call).remove(flight, now)
    if (answeredAt === undefined) {
      this.cache.release(segment, now, 0)
      return
    }

    this.cache.release(segment, now, promptTail(call) + output)
    if (outcome) this.#learn(flight, outcome, answeredAt, now)
    // Only a stream's later tokens are timed apart from its prefill.
    const mostMs = call.streams && output > 1 ? Infinity : PREFILL_PER_OUTPUT * this.#msPerToken
    const costMs = DECODE_LOSS * output * Math.min(this.#msPerOutput, mostMs)
    segment.lastVisit = flight.tenant.habits.ended(now, costMs || 0, this.#horizonMs)
  }

  /**
   * Whether a new conversation fits beside those in use. Where none is expected back there is nothing to protect, but a
   * call that the engine could not start yet still waits here if that lets another go first: while it is `hopeful` that
   * conversations come back, or while the window is `tight`.
   */
  fits(call: Work, match: PrefixMatch<Tenant> | undefined, now: number, hopeful: boolean, tight: boolean): boolean {
    const capacity = this.capacityTokens
    if (capacity === Infinity) return true
    const { tokens, kept, undecided } = this.inUse(now)
    let shared = match?.segment
    while (shared && !this.#isInUse(shared, now)) shared = shared.parent
    const sharedTokens = Math.min(shared?.end ?? 0, match?.tokens ?? 0)
    const filled = (tokens + call.tokens - sharedTokens + this.#meanOutput) / capacity
    if (tokens <= sharedTokens) return true
    if (kept >= tokens / 4) return filled <= Math.min(FILL, this.#brim / (1 + TURNS_OF_ROOM * this.#growth))
    const window = this.windowOf(call)
    if (tight && window.isSaturated && this.shape.capacityTokens !== undefined) return filled <= 1
    return filled <= 1 || !hopeful || undecided < tokens / 2 || window.calls === 0
  }

  /**
   * Where conversations have outgrown the cache, each would evict the next just before its turn. So some give up their
   * room: of the tenant that holds most for its weight, one that has had a long turn, or else the shortest, which is the
   * cheapest to compute again.
   */
  shed(now: number): void {
    if (this.capacity.tokens === Infinity) return
    const { tokens, kept, byTenant } = this.inUse(now)
    let excess = tokens - this.#brim * this.capacityTokens
    if (excess <= 0 || kept < tokens / 4) return
    const leaves = [...this.#segmentsInUse(now)].filter(({ children }) => children === 0)
    for (const leaf of leaves) if (leaf.yields) excess -= leaf.tokens
    const staying = leaves.filter(({ yields }) => !yields)
    const shareOf = ({ owner }: Segment<Tenant>): number => (byTenant.get(owner) ?? 0) / owner.weight
    const age = ({ residentSince }: Segment<Tenant>): number => Math.floor((now - residentSince) / TURN_MS)
    staying.sort((a, b) => (a.owner !== b.owner && shareOf(b) - shareOf(a)) || age(b) - age(a) || a.tokens - b.tokens)
    for (const leaf of staying.slice(0, -1)) {
      if (excess <= 0) break
      leaf.yields = true
      excess -= leaf.tokens
    }
  }

  /** The tokens of open calls and of conversations that are expected back, and those by their tenants' habits. */
  inUse(now: number): { tokens: number; kept: number; undecided: number; byTenant: Map<Tenant, number> } {
    const byTenant = new Map<Tenant, number>()
    for (const { owner, tokens } of this.#segmentsInUse(now)) byTenant.set(owner, (byTenant.get(owner) ?? 0) + tokens)
    const use = { tokens: 0, kept: 0, undecided: 0, byTenant }
    for (const [tenant, tokens] of byTenant) {
      const holdMs = this.#holdMs(tenant, now)
      use.tokens += tokens
      if (holdMs === undefined) use.undecided += tokens
      else if (holdMs > 0) use.kept += tokens
    }
    return use
  }

  #segmentsInUse(now: number): Segment<Tenant>[] {
    const segments = [...this.cache.open]
    const since = now - this.#horizonMs
    let room = this.capacityTokens - this.cache.openTokens
    for (let segment = this.cache.newest; segment && segment.usedAt >= since && room > 0; segment = segment.older) {
      if (this.#isInUse(segment, now)) segments.push(segment)
      room -= segment.tokens
    }
    return segments
  }

  #isInUse(segment: Segment<Tenant>, now: number): boolean {
    return segment.readers > 0 || (!segment.yields && now - segment.usedAt < (this.#holdMs(segment.owner, now) ?? 0))
  }

  #holdMs(tenant: Tenant, now: number): number | undefined {
    return tenant.habits.holdMs(now, this.#horizonMs)
  }

  /** Each conversation in the cache has a turn before the one that leaves it is gone. */
  get #brim(): number {
    return BRIM - this.#growth
  }

  get #msPerToken(): number {
    return Math.min(this.streams.msPerToken, this.plain.msPerToken)
  }

  get #horizonMs(): number {
    return Math.min(MAX_HORIZON_MS, HORIZON_SHARE * this.capacityTokens * this.#msPerToken)
  }

  #isObservable(tokens: number): boolean {
    return tokens >= Math.max(MIN_OBSERVED_TOKENS, 4 * (this.shape.blockTokens ?? 0))
  }

  #learn(flight: Flight, { input, cacheRead, output }: Outcome, answeredAt: number, now: number): void {
    const { call, expected, sentAt } = flight
    this.#meanOutput += (output - this.#meanOutput) / 8
    if (output > 1) {
      const ms = call.streams ? (now - answeredAt) / (output - 1) : (answeredAt - sentAt) / output
      this.#msPerOutput = Math.min(this.#msPerOutput * 1.01 + 0.001, ms)
    }
    const ratio = input && call.tokens >= MIN_OBSERVED_TOKENS ? input / call.tokens : this.#tokenRatio
    if (input && call.tokens >= MIN_OBSERVED_TOKENS) {
      this.#ratioSamples = Math.min(RATIO_SAMPLES, this.#ratioSamples + 1)
      this.#tokenRatio += (Math.min(2, Math.max(0.5, ratio)) - this.#tokenRatio) / this.#ratioSamples
    }
    if (!call.streams) {
      const uncached = cacheRead === null ? flight.uncached : Math.max(0, call.tokens - cacheRead / ratio)
      const work = this.workOf(call, uncached, output)
      const decodeShare = (PREFILL_PER_OUTPUT * output) / work
      this.#decodeShare += (decodeShare - this.#decodeShare) * (this.plain.rate === 0 ? 1 : 1 / 8)
      this.#plainMsPerToken = Math.min(this.#plainMsPerToken, (answeredAt - sentAt) / (CALL_TOKENS + uncached))
      this.plain.observe(flight, work, answeredAt - sentAt, this.gainOf(call), now)
    }
    this.#counts = cacheRead !== null
    if (!expected || cacheRead === null || !this.#isObservable(expected.own)) return
    const [distance, shared, own] = [
      expected.distance * this.#tokenRatio,
      expected.shared * ratio,
      expected.own * ratio,
    ]
    const reused = Math.min(own, Math.max(0, cacheRead - shared))
    this.capacity.observe({ distance, shared, own, reused }, this.refusedAt > sentAt - this.#horizonMs, now)
  }
}

/** Whether a prompt goes on with a conversation, and does not merely share its opening. */
export function isReturn({ segment, tokens }: PrefixMatch<Tenant>): boolean {
  return segment.children === 0 && tokens >= segment.end / 2
}

function promptTail({ tokens, prefixes: { positions } }: Work): number {
  return Math.max(0, tokens - (positions[positions.length - 1] ?? 0))
}

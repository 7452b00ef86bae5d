/** A call that a replica has been given and has not answered. */
export interface Unanswered {
  /** In tokens of prefill. */
  readonly work: number
  readonly isOurs: boolean
  readonly sentAt: number
  /** What was unanswered when it was sent. Other gateways' calls are known late, so ours are counted apart. */
  callsAhead: number
  ourCallsAhead: number
  workAhead: number
  /** Its place in the order of sending. */
  number: number
}

/** A call that asks to go in. */
export interface Entry {
  readonly work: number
  /** How many times its solo time a call may take before it counts as having waited. */
  readonly gain: number
  /** Whether there is a reason to keep the engine's own queue as short as can be, at a little cost in batching. */
  readonly tight: boolean
  /** Whether its answer is due soon, so that it may be held back on presumption alone. */
  readonly brief: boolean
}

/** One call at work and one behind it, so that the engine never waits for the network. */
const MIN_CALLS = 2
/** Enough calls at once to show whether they wait behind each other. */
const TRIAL_CALLS = 4
const ANSWERS_A_TRIAL = 64
/** An engine that answers within this long is never held back. The first covers a few of a GPU's steps. */
const [TIGHT_TARGET_MS, LOOSE_TARGET_MS] = [60, 2000]
const LOOSE_GAIN = 2
/** The next call leaves this long before the engine needs it, beside the time of the shortest call. */
const LEAD_MS = 25
/** An answer this close to the time of a call alone did not wait behind others. */
const PROMPT_FACTOR = 1.5
/** The share of slow answers at which limiting begins, and at which it ends. */
const [LIMIT_ABOVE, LIMIT_BELOW] = [0.7, 0.4]
const EVIDENCE_WEIGHT = 0.3
const PROOF_HALF_LIFE_MS = 30_000
const DISPROOF = 0.5
/** Behind this many calls, less slowness counts as waiting. */
const DEEP_CALLS = 6
const MIN_RATE_SPAN_MS = 1000
/** A probe idles the engine for at most three answers' time, so this bounds its cost to 3%. */
const ANSWERS_A_PROBE = 100
const MIN_PROBE_PAUSE_MS = 5000
/** Other gateways may refill the window for this many answers' time before this one takes a turn regardless. */
const ANSWERS_A_TURN = 4

/**
 * How much unanswered work keeps a replica busy, found as TCP's BBR finds a link's window: the measured rate, times a
 * little more than the time of a call alone. There is no limit until calls are seen to wait behind each other, so a
 * replica that takes any number at once is never held back.
 */
export class AdmissionWindow {
  calls = 0
  ourCalls = 0
  work = 0
  /** Work answered a millisecond, while there was any. 0 until the first answer. */
  rate = 0
  /** The least time of any call, and for each token of one. */
  leastMs: number = Infinity
  msPerToken: number = Infinity
  /** The mean time to an answer. */
  latencyMs = 0
  #limits = false
  /** Set while the limit rests on the settings and not on evidence. */
  #presumed = false
  #slowShare = 0
  #fastestWork = 0
  #meanWork = 0
  #answeredWork = 0
  #busyMs = 0
  #changedAt = 0
  /** When the oldest unanswered call can have been begun, when we last sent one, and when another gateway last had one. */
  #progressAt = 0
  #ourTurnAt = 0
  #othersAt = -Infinity
  /** Twice the work that the replica was last seen to take without delay. */
  #proven = 0
  #provenAt = 0
  #answersSinceTrial = 0
  /** How many calls were sent, and the latest of the longer ones that has been answered. */
  #sent = 0
  #latestAnswered = 0
  #probeAt = Infinity
  #probeUntil = 0
  #hasProbed = false

  /** Whether calls have been seen to wait in the engine, and that is not being put to the test. */
  get isSaturated(): boolean {
    return this.#limits && this.#answersSinceTrial < ANSWERS_A_TRIAL
  }

  /** Limits from the start, until the replica answers several calls at once. */
  presumeQueue(): void {
    this.#presumed = true
  }

  /** The time of a call that has the replica to itself. Infinity until the first answer. */
  soloMs(work: number): number {
    return Math.max(this.leastMs, work * this.msPerToken)
  }

  hasRoom(entry: Entry, now: number): boolean {
    if (this.calls === 0 || !(this.#limits || (this.#presumed && entry.brief))) return true
    // The first answers of a burst came in batches, and make a call alone look slower than it is.
    if (entry.tight && this.#limits && !this.#hasProbed) this.#startProbe(now)
    if (now < this.#probeUntil) return false
    if (this.work + entry.work <= this.#size(entry, now)) return true
    if (!this.isSaturated) return this.calls < TRIAL_CALLS
    if (this.ourCalls === 0 && now - this.#ourTurnAt > ANSWERS_A_TURN * this.latencyMs) return true
    if (this.calls < MIN_CALLS) {
      const leftMs = this.work * this.msPerToken - (now - this.#progressAt)
      return !entry.tight || leftMs <= Math.min(this.leastMs, LEAD_MS) + LEAD_MS
    }
    if (now >= this.#probeAt) this.#startProbe(now)
    return false
  }

  /** Whether a call of a tenant with no other may go in beyond the window. */
  hasRoomForOneMore(entry: Entry, now: number): boolean {
    return this.calls <= MIN_CALLS || this.work < 2 * this.#size(entry, now)
  }

  add(call: Unanswered, now: number): void {
    if (this.calls === 0) {
      this.#progressAt = call.sentAt
      // What was true of the last burst may not be of this one.
      if (now - this.#changedAt > MIN_PROBE_PAUSE_MS) this.#answersSinceTrial = ANSWERS_A_TRIAL
    }
    this.#tick(call, now)
    call.callsAhead = this.calls++
    call.ourCallsAhead = this.ourCalls
    call.workAhead = this.work
    call.number = ++this.#sent
    this.work += call.work
    if (this.calls >= TRIAL_CALLS) this.#answersSinceTrial = 0
    if (!call.isOurs) return
    this.ourCalls++
    this.#ourTurnAt = now
  }

  remove(call: Unanswered, now: number): void {
    this.#tick(call, now)
    this.#progressAt = now
    this.work = --this.calls === 0 ? 0 : this.work - call.work
    if (call.isOurs) this.ourCalls--
  }

  /** Learns from a call that was answered after `ms`, and took `work` in the end. */
  observe(call: Unanswered, work: number, ms: number, gain: number, now: number): void {
    const { callsAhead, ourCallsAhead, workAhead, isOurs } = call
    const solo = this.soloMs(work)
    const isFirst = solo === Infinity
    const wasAlone = callsAhead === 0 && this.#othersAt < call.sentAt && !isFirst
    const isSlow = ms > Math.max(2 * TIGHT_TARGET_MS, (gain + (callsAhead >= DEEP_CALLS ? 0.5 : 1)) * solo)
    const wasOvertaken = this.#latestAnswered - call.number > Math.max(TRIAL_CALLS, callsAhead / 4)
    if (work >= this.#meanWork / 2) this.#latestAnswered = Math.max(this.#latestAnswered, call.number)
    this.#answersSinceTrial++
    this.#answeredWork += work
    this.rate = this.#answeredWork / Math.max(1, this.#busyMs)
    this.#meanWork += (work - this.#meanWork) * (isFirst ? 1 : 1 / 8)
    this.latencyMs += (ms - this.latencyMs) * (isFirst ? 1 : 1 / 8)
    this.#learnSolo(work, ms, wasAlone, now)
    if (callsAhead < MIN_CALLS || isFirst) return

    // Fewer calls ahead may all have been at their end.
    const wasDeep = ourCallsAhead >= TRIAL_CALLS - 1 && workAhead >= 2 * work
    if (isSlow) {
      // A queue keeps its order. A call that later ones passed was slow for a reason of its own.
      this.#weigh(wasOvertaken ? 0 : 1, now)
      if (!wasOvertaken && this.#limits) this.#proven *= DISPROOF
    } else if (isOurs && wasDeep && ms <= PROMPT_FACTOR * solo && work >= this.#meanWork / 2) {
      // A short call that overtakes long ones proves nothing about those.
      this.#proven = Math.max(this.#provenNow(now), 2 * Math.min(work + workAhead, work * (callsAhead + 1)))
      this.#provenAt = now
      this.#presumed = false
      this.#weigh(0, now)
    }
  }

  #size({ gain, tight }: Entry, now: number): number {
    if (this.rate === 0) return 0
    const ms = gain * this.soloMs(this.#meanWork)
    const targetMs = tight ? Math.max(TIGHT_TARGET_MS, ms) : Math.max(LOOSE_TARGET_MS, LOOSE_GAIN * ms)
    return Math.max(this.rate * targetMs, this.#provenNow(now))
  }

  #provenNow(now: number): number {
    return this.#proven * 0.5 ** ((now - this.#provenAt) / PROOF_HALF_LIFE_MS)
  }

  /** Any answer can lower the solo time. Only a call that was alone can raise it. */
  #learnSolo(work: number, ms: number, wasAlone: boolean, now: number): void {
    if (ms < this.soloMs(work) / PROMPT_FACTOR) this.#proven = 0
    if (wasAlone) {
      if (work <= this.#meanWork * PROMPT_FACTOR) this.leastMs += (ms - this.leastMs) / 2
      const isLong = work >= Math.min(this.#fastestWork / 2, this.#meanWork * 4)
      if (isLong) this.msPerToken += (ms / work - this.msPerToken) / 2
    }
    if (wasAlone && work >= this.#meanWork / 2) {
      this.#probeUntil = 0
      this.#delayProbe(now)
    }
    this.leastMs = Math.min(this.leastMs, ms)
    if (ms / work >= this.msPerToken) return
    this.msPerToken = ms / work
    this.#fastestWork = work
  }

  #weigh(slow: 0 | 1, now: number): void {
    this.#slowShare += (slow - this.#slowShare) * EVIDENCE_WEIGHT
    if (!this.#limits) this.#delayProbe(now)
    this.#limits = this.#slowShare > (this.#limits ? LIMIT_BELOW : LIMIT_ABOVE)
  }

  /** With few calls open, a replica that has become slower looks like one that queues. A call alone tells them apart. */
  #startProbe(now: number): void {
    this.#hasProbed = true
    this.#probeUntil = now + 3 * this.latencyMs
    this.#probeAt = now + Math.max(MIN_PROBE_PAUSE_MS, ANSWERS_A_PROBE * this.latencyMs)
  }

  #delayProbe(now: number): void {
    this.#probeAt = now + Math.max(MIN_PROBE_PAUSE_MS, (ANSWERS_A_PROBE / 4) * this.latencyMs)
  }

  #tick({ isOurs }: Unanswered, now: number): void {
    if (this.calls > 0) {
      const ms = now - this.#changedAt
      const span = Math.max(MIN_RATE_SPAN_MS, 4 * this.latencyMs)
      const kept = span / (span + ms)
      this.#busyMs = this.#busyMs * kept + ms
      this.#answeredWork *= kept
    }
    this.#changedAt = now
    if (!isOurs) this.#othersAt = now
  }
}

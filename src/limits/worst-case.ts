import type { Rates } from '../billing/rates.ts'
import { CachemeterError } from '../errors.ts'
import type { MeteredCall } from '../meter/call.ts'
import { choicesAsked } from '../protocols/chat/engine-fields.ts'
import type { EngineCounter } from '../upstream/counter.ts'
import type { EngineOptions } from '../upstream/request/body.ts'
import { outputTokensAsked } from '../upstream/request/output-tokens.ts'
import { lesser, moneyUnits } from './claims.ts'

/** Where a call is going. */
interface CallTarget {
  readonly options: EngineOptions
  readonly counter: EngineCounter
}

/** A budget that cannot pay for this much output is spent. */
const MIN_OUTPUT = 16
/** A call that names no maximum gets this share of the budget that is left, within these bounds. */
const UNNAMED_SHARE = 16
const MIN_UNNAMED = 4096
const MAX_UNNAMED = 32_768
const MAX_UNNAMED_IN_UNKNOWN_CONTEXT = 16_384
/** For a tenant's tag, and for an engine that adds a token or two of its own. */
const INPUT_MARGIN = 32
/** The most that one image, sound or video is taken to count, where the context length is unknown. */
const MAX_MEDIA_TOKENS = 32_768
const MILLION = 1_000_000n

/** The dearest that a token can be, in the units of `moneyUnits`. */
const dearest = new WeakMap<Rates, { input: bigint; output: bigint }>()

function dearestOf(rates: Rates): { input: bigint; output: bigint } {
  let known = dearest.get(rates)
  if (!known) {
    const perToken = (rate: string): bigint => (moneyUnits(rate) + MILLION - 1n) / MILLION
    const inputs = [rates.input, rates.cachedInput ?? '0', ...Object.values(rates.cacheWrite)].map(perToken)
    known = { input: inputs.reduce((a, b) => (lesser(a, b) === a ? b : a)), output: perToken(rates.output) }
    dearest.set(rates, known)
  }
  return known
}

/** The most that a call can use, and the request that holds the engine to it. */
export class WorstCase {
  readonly #call: MeteredCall
  readonly #engine: CallTarget
  readonly #asked: number | undefined
  readonly #choices: number
  #chunks: Buffer[] | undefined
  #input: number | undefined
  #expectedInput: number | undefined
  #countable: boolean

  constructor(call: MeteredCall, engine: CallTarget) {
    const { conversation, ownCount, media } = call.context
    this.#call = call
    this.#engine = engine
    this.#asked = outputTokensAsked(conversation)
    this.#choices = choicesAsked(conversation)
    this.#countable = ownCount.estimated && media.length === 0 && call.maxInputTokens === undefined
  }

  chunks(): Buffer[] {
    this.#chunks ??= this.#call.engineChunks(this.#engine.options)
    return this.#chunks
  }

  /** Caps the output to what `unspent` can pay for, and gives the call's highest cost. Undefined if it cannot be paid. */
  cost(unspent: bigint): bigint | undefined {
    const rates = this.#rates()
    const ceiling = this.#asked ?? this.#unnamedCeiling()
    if (!this.#chunks) this.#cap(ceiling)
    this.#input ??= this.#call.maxInputTokens ?? this.#inputBound()
    const input = BigInt(this.#input) * rates.input
    const perToken = rates.output * BigInt(this.#choices)
    const affordable = perToken === 0n ? Infinity : Number((unspent - input) / perToken)
    if (unspent < input || affordable < Math.min(ceiling, MIN_OUTPUT)) return undefined
    const share = this.#asked ?? Math.max(MIN_UNNAMED, Math.floor(affordable / UNNAMED_SHARE))
    const output = Math.min(ceiling, share, affordable)
    this.#cap(output)
    return input + BigInt(output) * perToken
  }

  /** The smallest reservation that `cost` would have made. */
  least(): { cost: bigint; input: number; output: number } {
    const rates = this.#rates()
    const [input, output] = [this.#input ?? 0, Math.min(this.#asked ?? MIN_OUTPUT, MIN_OUTPUT) * this.#choices]
    return { cost: BigInt(input) * rates.input + BigInt(output) * rates.output, input, output }
  }

  /** Replaces the bound on an estimated input with the engine's own count, once, if that could make it affordable. */
  async tighten(unspent: bigint): Promise<void> {
    const likely = BigInt(this.#call.context.ownCount.count) * this.#rates().input
    if (!this.#countable || likely > unspent) return
    this.#countable = false
    const counted = await this.#engine.counter.request(Buffer.concat(this.chunks()).toString()).catch(() => undefined)
    if (counted) this.#input = counted.count + INPUT_MARGIN
  }

  /** The input's billed tokens if the engine bears the index out. */
  get expectedInput(): number {
    this.#expectedInput ??= this.#call.expectedInput
    return this.#expectedInput
  }

  /** The billed tokens to set aside of a minute's `limit`. Output that could never fit is charged when it is known. */
  tokens(limit: number): number {
    const input = this.expectedInput
    const asked = this.#asked === undefined ? Infinity : (this.#call.maxOutputTokens ?? this.#asked) * this.#choices
    if (input + asked <= limit) return input + asked
    return Math.max(input, Math.min(limit, input + Math.min(MIN_UNNAMED, Math.floor(limit / 4))))
  }

  #cap(output: number): void {
    const most = Math.max(1, output)
    if (this.#call.maxOutputTokens !== most) this.#chunks = undefined
    this.#call.maxOutputTokens = most
  }

  #rates(): { input: bigint; output: bigint } {
    const { rates } = this.#call.tariff
    if (rates) return dearestOf(rates)
    const { name } = this.#call.context.model
    const problem = `model ${JSON.stringify(name)} has no price, so it cannot be called under a spend limit or with prepaid credit`
    throw new CachemeterError('forbidden', problem, { param: 'model' })
  }

  /** An engine refuses a maximum that its context cannot hold. */
  #unnamedCeiling(): number {
    const { model, ownCount } = this.#call.context
    const { contextTokens } = model.engine
    if (contextTokens === undefined) return MAX_UNNAMED_IN_UNKNOWN_CONTEXT
    const prompt = Math.ceil(ownCount.count * (ownCount.estimated ? 1.25 : 1)) + INPUT_MARGIN
    return Math.min(MAX_UNNAMED, Math.max(MIN_OUTPUT * MIN_OUTPUT, contextTokens - prompt))
  }

  /** No token is shorter than a byte, and a message's JSON is longer than its framing. */
  #inputBound(): number {
    const { model, ownCount, media } = this.#call.context
    const { contextTokens } = model.engine
    if (!ownCount.estimated) return ownCount.count + INPUT_MARGIN
    if (media.length > 0 && contextTokens !== undefined) return contextTokens
    const bytes = this.chunks().reduce((sum, chunk) => sum + chunk.length, 0)
    return Math.min(bytes + media.length * MAX_MEDIA_TOKENS, contextTokens ?? Infinity)
  }
}

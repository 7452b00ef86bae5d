import type { ChatTemplate, Planner as NativePlanner, Tokenizer } from '#binding'
import { callNative, native } from '../native/index.ts'
import { onThreadPool } from '../native/thread-pool.ts'
import type { Prompt } from '../prompt/prompt.ts'
import { type Fields, LABEL_DESCRIPTOR, type MediaTokens } from './fields.ts'
import { LastTurns, type Turn } from './last-turns.ts'
import { Plan } from './plan.ts'
import type { Policy } from './policy.ts'

/** What the planner needs to know of a model. */
export interface PlannedModel {
  /** The model's name and its policy's signature, in which all of its keys are rooted. */
  readonly keySpace: string
  readonly policy: Policy
  readonly mediaTokens: MediaTokens
  readonly tokenizer: { readonly native: Tokenizer }
}

const LAST_TURNS_SHARE = 5 / 13
/** Reused, because making a typed array costs as much as planning a short prompt. */
const DESCRIPTORS = new Uint32Array(4096)
const MAX_FIELDS_A_PART = 3
const NO_PLAN = new Uint32Array(1)

type NativePlan = ReturnType<NativePlanner['bindPlan']>

/** Tokenizes what is new in a prompt and hashes it. A short job runs inline, a long one on the thread pool. */
export class Planner {
  readonly maxThreads: number
  readonly #native: NativePlanner
  readonly #bound = new WeakMap<Tokenizer, NativePlan>()
  readonly #lastTurns: LastTurns

  constructor(secret: string, maxBytes: number, maxThreads: number) {
    this.maxThreads = maxThreads
    this.#native = new native.Planner(secret, maxBytes * (1 - LAST_TURNS_SHARE), maxThreads)
    this.#lastTurns = new LastTurns(maxBytes * LAST_TURNS_SHARE)
  }

  plan(prompt: Prompt, model: PlannedModel, tenant: string): Plan | Promise<Plan> {
    const turn = this.#lastTurns.recall(prompt, model, tenant)
    const { plan: earlier, planned: shared } = turn
    if (earlier?.parts === shared && shared === prompt.parts.length) return this.#lastTurns.keep(turn, earlier)

    const planned =
      (earlier && this.#planAfter(earlier.words, shared, turn, model)) ??
      (this.#planAfter(NO_PLAN, 0, turn, model) as NonNullable<ReturnType<NativePlan>>)
    if (ArrayBuffer.isView(planned)) return this.#lastTurns.keep(turn, new Plan(planned))
    return onThreadPool(() => planned.finish()).then((words) => this.#lastTurns.keep(turn, new Plan(words)))
  }

  /** Plans the parts after the first `shared` of an earlier plan. Undefined if Rust has dropped what it needs of those. */
  #planAfter(earlier: Uint32Array, shared: number, turn: Turn, model: PlannedModel): ReturnType<NativePlan> {
    const { policy, tokenizer, keySpace } = model
    const blockTokens = policy.stores === 'blocks' ? policy.blockTokens : 0
    const most = MAX_FIELDS_A_PART * (turn.fields.length - shared)
    const descriptors = most <= DESCRIPTORS.length ? DESCRIPTORS : new Uint32Array(most)
    const texts: string[] = []
    for (let part = shared; part < turn.fields.length; part++) {
      const { labels, text, descriptor } = turn.fields[part] as Fields
      for (const label of labels) descriptors[texts.push(label) - 1] = LABEL_DESCRIPTOR
      descriptors[texts.push(text) - 1] = descriptor
    }
    const plan = this.#bound.get(tokenizer.native) ?? this.#bind(tokenizer.native)
    return callNative(() => plan(keySpace, turn.tenant, blockTokens, texts, descriptors, earlier, shared))
  }

  #bind(tokenizer: Tokenizer): NativePlan {
    const plan = this.#native.bindPlan(tokenizer)
    this.#bound.set(tokenizer, plan)
    return plan
  }

  /** Renders the template and counts its tokens, through the same store of tokenized text. */
  count(tokenizer: Tokenizer, template: ChatTemplate, tenant: string, context: string): number | Promise<number> {
    return context.length <= tokenizer.inlineLength
      ? callNative(() => this.#native.countSync(tokenizer, template, tenant, context))
      : onThreadPool(() => this.#native.count(tokenizer, template, tenant, context))
  }

  /** Drops a tenant's tokenized text, or everyone's. */
  forget(tenant?: string): void {
    callNative(() => this.#native.forget(tenant))
    this.#lastTurns.forget(tenant)
  }

  get bytes(): number {
    return this.#native.bytes() + this.#lastTurns.bytes
  }
}

import type { ChatTemplate, Planner as NativePlanner, Tokenizer } from '#binding'
import type { Prompt } from '../conversation/prompt.ts'
import { callNative, native } from '../native/index.ts'
import { onThreadPool } from '../native/thread-pool.ts'
import { type Fields, type MediaTokens, toFields } from './fields.ts'
import { LastTurns } from './last-turns.ts'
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

const LAST_TURNS_SHARE = 3 / 8
/** Reused, because making a typed array costs as much as planning a short prompt. */
const DESCRIPTORS = new Uint32Array(4096)
const NO_PLAN = new Uint32Array(1)

type NativePlan = ReturnType<NativePlanner['bindPlan']>

/** Tokenizes what is new in a prompt and hashes it. A short job runs inline, a long one on the thread pool. */
export class Planner {
  readonly #native: NativePlanner
  readonly #bound = new WeakMap<Tokenizer, NativePlan>()
  readonly #lastTurns: LastTurns

  constructor(secret: string, maxBytes: number, maxThreads: number) {
    this.#native = new native.Planner(secret, maxBytes * (1 - LAST_TURNS_SHARE), maxThreads)
    this.#lastTurns = new LastTurns(maxBytes * LAST_TURNS_SHARE)
  }

  plan(prompt: Prompt, model: PlannedModel, tenant: string): Plan | Promise<Plan> {
    const fields = toFields(prompt.parts, model.policy, model.mediaTokens)
    const { earlier, keep } = this.#lastTurns.recall(fields, model, tenant)
    if (earlier && earlier.parts === prompt.parts.length && earlier.parts === earlier.plan.parts) {
      keep(earlier.plan)
      return earlier.plan
    }

    const planned =
      (earlier && this.#planAfter(earlier.plan.words, earlier.parts, fields, model, tenant)) ??
      (this.#planAfter(NO_PLAN, 0, fields, model, tenant) as NonNullable<ReturnType<NativePlan>>)
    const finish = (words: Uint32Array): Plan => {
      const plan = new Plan(words)
      keep(plan)
      return plan
    }
    return 'finish' in planned ? onThreadPool(() => planned.finish()).then(finish) : finish(planned)
  }

  /** Plans the parts after the first `parts` of an earlier plan. Undefined if Rust has dropped what it needs of those. */
  #planAfter(
    earlier: Uint32Array,
    parts: number,
    fields: Fields,
    model: PlannedModel,
    tenant: string,
  ): ReturnType<NativePlan> {
    const { policy, tokenizer, keySpace } = model
    const blockTokens = policy.stores === 'blocks' ? policy.blockTokens : 0
    const first = fields.starts[parts] as number
    const texts = fields.texts.slice(first)
    const descriptors = texts.length <= DESCRIPTORS.length ? DESCRIPTORS : new Uint32Array(texts.length)
    for (let field = 0; field < texts.length; field++) descriptors[field] = fields.descriptors[first + field] as number
    const plan = this.#bound.get(tokenizer.native) ?? this.#bind(tokenizer.native)
    return callNative(() => plan(keySpace, tenant, blockTokens, texts, descriptors, earlier, parts))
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

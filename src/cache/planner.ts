import type { ChatTemplate, Planner as NativePlanner, Tokenizer } from '#binding'
import type { Prompt } from '../conversation/prompt.ts'
import { callNative, native } from '../native/index.ts'
import { onThreadPool } from '../native/thread-pool.ts'
import { type MediaTokens, toFields } from './fields.ts'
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

/** Tokenizes what is new in a prompt and hashes it. A short job runs inline, a long one on the thread pool. */
export class Planner {
  readonly #native: NativePlanner

  constructor(secret: string, maxBytes: number, maxThreads: number) {
    this.#native = new native.Planner(secret, maxBytes, maxThreads)
  }

  plan(prompt: Prompt, model: PlannedModel, tenant: string): Plan | Promise<Plan> {
    const { policy } = model
    const { texts, descriptors } = toFields(prompt.parts, policy, model.mediaTokens)
    const blockTokens = policy.stores === 'blocks' ? policy.blockTokens : 0
    const planned = callNative(() =>
      this.#native.plan(model.tokenizer.native, model.keySpace, tenant, blockTokens, texts, descriptors),
    )
    if (!('finish' in planned)) return new Plan(planned)
    return onThreadPool(() => planned.finish()).then((words) => new Plan(words))
  }

  /** Renders the template and counts its tokens, through the same store of tokenized text. */
  count(tokenizer: Tokenizer, template: ChatTemplate, tenant: string, context: string): number | Promise<number> {
    return context.length <= tokenizer.bytesPerMillisecond
      ? callNative(() => this.#native.countSync(tokenizer, template, tenant, context))
      : onThreadPool(() => this.#native.count(tokenizer, template, tenant, context))
  }

  /** Drops a tenant's tokenized text, or everyone's. */
  forget(tenant?: string): void {
    callNative(() => this.#native.forget(tenant))
  }

  get bytes(): number {
    return this.#native.bytes()
  }
}

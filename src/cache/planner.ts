import type { ChatTemplate, Planner as NativePlanner, Tokenizer } from '#binding'
import type { Prompt } from '../conversation/prompt.ts'
import { callNative, native } from '../native/index.ts'
import { onThreadPool } from '../native/thread-pool.ts'
import { type MediaTokens, toFields } from './fields.ts'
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

/** How many parts and blocks of a plan can stand. Rust needs again the parts that reach into the first open block. */
function reusable(plan: Plan, sharedParts: number, blockTokens: number): [parts: number, blocks: number] {
  if (blockTokens === 0) return [sharedParts, 0]
  const blocks = Math.floor(plan.end(sharedParts - 1) / blockTokens)
  let parts = sharedParts
  while (parts > 0 && (plan.end(parts - 1) > blocks * blockTokens || plan.length(parts - 1) === 0)) parts--
  return [parts, blocks]
}

/** Tokenizes what is new in a prompt and hashes it. A short job runs inline, a long one on the thread pool. */
export class Planner {
  readonly #native: NativePlanner
  readonly #lastTurns: LastTurns

  constructor(secret: string, maxBytes: number, maxThreads: number) {
    this.#native = new native.Planner(secret, maxBytes * (1 - LAST_TURNS_SHARE), maxThreads)
    this.#lastTurns = new LastTurns(maxBytes * LAST_TURNS_SHARE)
  }

  plan(prompt: Prompt, model: PlannedModel, tenant: string): Plan | Promise<Plan> {
    const { policy, tokenizer, keySpace } = model
    const blockTokens = policy.stores === 'blocks' ? policy.blockTokens : 0
    const fields = toFields(prompt.parts, policy, model.mediaTokens)
    const { earlier, keep } = this.#lastTurns.recall(fields, model, tenant)
    if (earlier && earlier.parts === prompt.parts.length && earlier.parts === earlier.plan.parts) {
      keep(earlier.plan)
      return earlier.plan
    }

    const [parts, blocks] = earlier ? reusable(earlier.plan, earlier.parts, blockTokens) : [0, 0]
    const first = fields.starts[parts] as number
    const texts = fields.texts.slice(first)
    const descriptors = texts.length <= DESCRIPTORS.length ? DESCRIPTORS : new Uint32Array(texts.length)
    for (let field = 0; field < texts.length; field++) descriptors[field] = fields.descriptors[first + field] as number
    const known = earlier?.plan.words ?? NO_PLAN
    const planned = callNative(() =>
      this.#native.plan(tokenizer.native, keySpace, tenant, blockTokens, texts, descriptors, known, parts, blocks),
    )
    const finish = (words: Uint32Array): Plan => {
      const plan = new Plan(words)
      keep(plan)
      return plan
    }
    return 'finish' in planned ? onThreadPool(() => planned.finish()).then(finish) : finish(planned)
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
    this.#lastTurns.forget(tenant)
  }

  get bytes(): number {
    return this.#native.bytes() + this.#lastTurns.bytes
  }
}

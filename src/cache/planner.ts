import type { ChatTemplate, Planner as NativePlanner, PendingWords, Tokenizer } from '#binding'
import { callNative, native } from '../native/index.ts'
import { andThen, type MaybePromise, onThreadPool } from '../native/thread-pool.ts'
import { inSlices } from '../native/time-slices.ts'
import type { Prompt, PromptPart } from '../prompt/prompt.ts'
import { LABEL_DESCRIPTOR, type MediaTokens, sameFields, toFields } from './fields.ts'
import { addParts, isLong, joinChunks } from './long-prompt.ts'
import { Plan, Rendering } from './plan.ts'
import type { Policy } from './policy.ts'

/** What the planner needs to know of a model. */
export interface PlannedModel {
  /** The name of the model's cache and its policy's signature, in which all of its keys are rooted. */
  readonly keySpace: string
  readonly policy: Policy
  readonly mediaTokens: MediaTokens
  readonly tokenizer: { readonly native: Tokenizer }
}

export interface Planned {
  readonly prompt: Prompt
  readonly plan: Plan
}

type Chunks = readonly Uint8Array[]

/** A request for a chat template: the JSON of the engine's messages and tools, and of the template's variables. */
export interface RenderRequest {
  readonly template: ChatTemplate
  readonly json: Chunks
  /** Whatever else changes the engine's rendering. */
  readonly salt: string
  readonly at: number
  /** About how many of the last bytes the next turn may rewrite. */
  readonly openBytes: number
  /** From `Plan.partsFrom`. Where the template repeats their text, it is not tokenized again. */
  readonly parts: Uint32Array
}

/** Reused, because making a typed array costs as much as planning a short prompt. */
const DESCRIPTORS = new Uint32Array(4096)
const MAX_FIELDS_A_PART = 3
const NO_WORDS = new Uint32Array()

type NativePlan = ReturnType<NativePlanner['bindPlan']>
type NativeRender = ReturnType<NativePlanner['bindRender']>

/** Tokenizes what is new in a prompt and hashes it. A short job runs inline, a long one on the thread pool. */
export class Planner {
  readonly maxThreads: number
  readonly #native: NativePlanner
  readonly #plans = new WeakMap<Tokenizer, NativePlan>()
  readonly #renders = new WeakMap<ChatTemplate, NativeRender>()

  constructor(secret: string, maxBytes: number, maxThreads: number) {
    this.maxThreads = maxThreads
    this.#native = new native.Planner(secret, maxBytes, maxThreads)
  }

  /** A later turn can go on from part `keepFrom`, or from any after it. */
  plan({ parts }: Prompt, model: PlannedModel, tenant: string, keepFrom: number = parts.length): MaybePromise<Plan> {
    return this.#planAfter(NO_WORDS, 0, 0, parts, model, tenant, keepFrom) as MaybePromise<Plan>
  }

  /**
   * Goes on from the parts that an earlier prompt of this model and tenant shares with this one. Undefined if they are
   * fewer than `minShared`, or if the earlier plan no longer holds the tokens of the block that they leave open and
   * the prompt, which is known to have `repeated` of its parts, may differ within that block.
   */
  resume(
    earlier: Planned,
    { parts }: Prompt,
    model: PlannedModel,
    tenant: string,
    { minShared, repeated }: { minShared: number; repeated: number },
    keepFrom: number,
  ): MaybePromise<Plan> | undefined {
    const { policy, mediaTokens } = model
    const same = (one: PromptPart, other: PromptPart): boolean =>
      one === other ||
      (one.kind === other.kind &&
        !('elided' in one) &&
        !('elided' in other) &&
        sameFields(toFields(one, policy, mediaTokens), toFields(other, policy, mediaTokens)))
    const before = earlier.prompt.parts
    const most = Math.min(before.length, parts.length)
    let shared = 0
    while (shared < most && same(before[shared] as PromptPart, parts[shared] as PromptPart)) shared++
    if (shared < minShared) return undefined
    if (shared === before.length && shared === parts.length) return earlier.plan
    return this.#planAfter(earlier.plan.words, shared, repeated, parts, model, tenant, keepFrom)
  }

  #planAfter(
    earlier: Uint32Array,
    shared: number,
    repeated: number,
    parts: Prompt['parts'],
    model: PlannedModel,
    tenant: string,
    keepFrom: number,
  ): MaybePromise<Plan> | undefined {
    const { policy, tokenizer, keySpace, mediaTokens } = model
    const size = blockTokensOf(policy)
    if (isLong(parts, shared)) {
      const draft = callNative(() => this.#native.openDraft(tokenizer.native, keySpace, tenant, size, earlier, shared))
      if (!draft) return undefined
      const added = inSlices(addParts(draft, parts.slice(shared), model))
      return andThen(added, () => finish(draft.close(keepFrom), toPlan, tenant))
    }
    const most = MAX_FIELDS_A_PART * (parts.length - shared)
    const descriptors = most <= DESCRIPTORS.length ? DESCRIPTORS : new Uint32Array(most)
    const texts: string[] = []
    for (let part = shared; part < parts.length; part++) {
      const { labels, text, descriptor } = toFields(parts[part] as PromptPart, policy, mediaTokens)
      for (const label of labels) descriptors[texts.push(label) - 1] = LABEL_DESCRIPTOR
      descriptors[texts.push(text) - 1] = descriptor
    }
    const plan = this.#plans.get(tokenizer.native) ?? this.#native.bindPlan(tokenizer.native)
    this.#plans.set(tokenizer.native, plan)
    const words = callNative(() =>
      plan(keySpace, tenant, size, texts, descriptors, earlier, shared, repeated, keepFrom),
    )
    return words && finish(words, toPlan, tenant)
  }

  /**
   * Renders a whole request, and cuts blocks from its ids. `choice` is a setting that takes effect where the rendering
   * diverges from that of `choice.withoutTools`.
   */
  render(
    request: RenderRequest,
    model: PlannedModel,
    tenant: string,
    choice?: { readonly json: string; readonly withoutTools: Chunks },
  ): MaybePromise<Rendering> {
    return this.#render(
      request,
      model,
      tenant,
      choice?.withoutTools ?? [],
      NO_WORDS,
      choice?.json,
    ) as MaybePromise<Rendering>
  }

  /** Renders only a window, given that of the earlier request too. Undefined if the two do not join. */
  renderWindow(
    request: RenderRequest,
    model: PlannedModel,
    tenant: string,
    earlier: { readonly rendering: Rendering; readonly json: Chunks },
  ): MaybePromise<Rendering | undefined> {
    return this.#render(request, model, tenant, earlier.json, earlier.rendering.words, undefined)
  }

  #render(
    { template, json, salt, at, openBytes, parts }: RenderRequest,
    { tokenizer, keySpace, policy }: PlannedModel,
    tenant: string,
    otherJson: Chunks,
    earlier: Uint32Array,
    setting: string | undefined,
  ): MaybePromise<Rendering | undefined> {
    const render = this.#renders.get(template) ?? this.#native.bindRender(tokenizer.native, template)
    this.#renders.set(template, render)
    // No policy's signature opens with a line break, so no list of parts has these keys.
    const space = `\n${salt.length} ${salt}${keySpace}`
    const size = blockTokensOf(policy)
    return andThen(joinChunks(json), (request) =>
      andThen(joinChunks(otherJson), (other) => {
        const words = callNative(() =>
          render(space, tenant, size, at, openBytes, request, other, earlier, setting, parts),
        )
        return finish(words, toRendering, tenant)
      }),
    )
  }

  /** Drops a tenant's tokenized text, or everyone's. */
  forget(tenant?: string): void {
    callNative(() => this.#native.forget(tenant))
  }

  get bytes(): number {
    return this.#native.bytes()
  }
}

const blockTokensOf = (policy: Policy): number => (policy.stores === 'blocks' ? policy.blockTokens : 0)
const toPlan = (words: Uint32Array): Plan => new Plan(words)
const toRendering = (words: Uint32Array): Rendering | undefined => (words.length > 0 ? new Rendering(words) : undefined)

function finish<T>(work: Uint32Array | PendingWords, wrap: (words: Uint32Array) => T, tenant: string): MaybePromise<T> {
  return ArrayBuffer.isView(work) ? wrap(work) : onThreadPool(() => work.finish(), tenant).then(wrap)
}

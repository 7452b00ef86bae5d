import { toFields } from '../cache/fields.ts'
import { type Counted, countRequest, templateInput } from '../meter/count.ts'
import type { CacheMeter } from '../meter/meter.ts'
import type { Model } from '../meter/models.ts'
import { callNative, throwNative } from '../native/index.ts'
import type { RequestBody } from '../prompt/body.ts'
import { type Conversation, type Endpoint, isMedia } from '../prompt/conversation.ts'
import { invalid } from '../prompt/path.ts'
import { toPrompt } from '../prompt/prompt.ts'
import { readRequest } from '../protocols/read.ts'
import type { EngineCount } from '../upstream/counter.ts'
import { engineRequestJson } from '../upstream/request/body.ts'
import type { Engines } from './engines.ts'

export interface Count {
  readonly model: string
  readonly count: number
  readonly estimated: boolean
  tokens(): Promise<Uint32Array | readonly number[]>
}

/** Counts as the engine will: by the model's own tokenizer and template, else by asking the engine, else by estimate. */
export class Counting {
  readonly #meter: CacheMeter
  readonly #engines: Engines

  constructor(meter: CacheMeter, engines: Engines) {
    this.#meter = meter
    this.#engines = engines
  }

  async request(endpoint: Endpoint, body: RequestBody, tenant: string): Promise<Count> {
    const conversation = readRequest(endpoint, body)
    const model = this.#meter.model(conversation.model)
    const exact = model.templates && !model.tokenizer.embedded
    const theirs = exact ? undefined : await this.#askEngine(conversation, model)
    // Engines differ in whether they count an image or only its placeholder.
    if (theirs) return fromEngine(model, theirs, conversation.messages.some(isMedia))
    const counted = { conversation, model, tenant, forwarded: true }
    const own = await countRequest(this.#meter.services.planner, counted)
    return { model: model.name, ...own, tokens: () => ownTokens(counted) }
  }

  async text({ value: { model: name, text } }: RequestBody): Promise<Count> {
    if (typeof name !== 'string') throw invalid(['model'], 'must be a string')
    if (typeof text !== 'string') throw invalid(['text'], 'must be a string, unless the body is a whole request')
    const model = this.#meter.model(name)
    const { engine, counter } = this.#engines.upstreamOf(model)
    const { embedded } = model.tokenizer
    const theirs =
      embedded && text !== '' && (await counter.text(engine.options.model ?? name, text).catch(() => undefined))
    if (theirs) return fromEngine(model, theirs, false)
    const tokens = await this.#meter.tokenize({ model: name, text })
    return { model: name, count: tokens.length, estimated: embedded, tokens: async () => tokens }
  }

  /** What cannot be forwarded, or counted by the engine just now, can still be estimated. */
  async #askEngine(conversation: Conversation, model: Model): Promise<EngineCount | undefined> {
    const { engine, counter } = this.#engines.upstreamOf(model)
    try {
      const { laterSystem, name } = model
      return await counter.request(
        engineRequestJson(conversation, { model: engine.options.model ?? name, laterSystem }),
      )
    } catch {
      return undefined
    }
  }
}

function fromEngine(model: Model, { count, tokens }: EngineCount, estimated: boolean): Count {
  return { model: model.name, count, estimated, tokens: async () => tokens }
}

/** The ids of the rendered template. Without a template, those of the prompt's texts, whose framing has no ids. */
async function ownTokens(counted: Counted): Promise<Uint32Array> {
  const { conversation, model } = counted
  if (model.templates) {
    const { template, context } = templateInput(counted, model.templates)
    return model.tokenizer.native
      .encode(
        callNative(() => template.render(context)),
        true,
      )
      .catch(throwNative)
  }
  const written = toPrompt(conversation, model.policy).parts.filter(
    (part) =>
      !isMedia(part) && part.kind !== 'other' && part.kind !== 'setting' && (part.kind !== 'reasoning' || part.text),
  )
  const fields = written.map((part) => toFields(part, model.policy, model.mediaTokens))
  return model.tokenizer.encode(fields.flatMap(({ labels, text }) => [...labels, text]).join('\n'))
}

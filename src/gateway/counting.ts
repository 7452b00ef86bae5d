import { toFields } from '../cache/fields.ts'
import { CachemeterError } from '../errors.ts'
import type { BodyInput, RequestBody } from '../json/body.ts'
import { invalid } from '../json/path.ts'
import { countOf, type Measured } from '../meter/measured.ts'
import type { CacheMeter } from '../meter/meter.ts'
import type { Model } from '../meter/models.ts'
import { throwNative } from '../native/index.ts'
import { type Endpoint, isMedia } from '../prompt/conversation.ts'
import type { EngineCount } from '../upstream/counter.ts'
import { bodyChunks } from '../upstream/request/body.ts'
import { checkForwardable } from '../upstream/request/forwardable.ts'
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

  /** `tokens` needs the prompt's text, which is let go of unless `body` is a parsed one. */
  async request(endpoint: Endpoint, body: BodyInput, tenant: string): Promise<Count> {
    const measured = await this.#meter.measure({ endpoint, body, tenant })
    const { model, prompt, rendering } = measured
    const exact = model.template && !model.tokenizer.embedded
    const theirs = exact ? undefined : await this.#askEngine(measured)
    // Engines differ in whether they count an image or only its placeholder.
    if (theirs) return fromEngine(model, theirs, prompt.parts.some(isMedia))
    if (rendering instanceof CachemeterError) throw rendering
    return { model: model.name, ...countOf(measured), tokens: () => ownTokens(measured) }
  }

  async text({ value: { model: name, text } }: RequestBody): Promise<Count> {
    if (typeof name !== 'string') throw invalid(['model'], 'must be a string')
    if (typeof text !== 'string') throw invalid(['text'], 'must be a string, unless the body is a whole request')
    const model = this.#meter.model(name)
    const { options, counter } = this.#engines.upstreamOf(model)
    const { embedded } = model.tokenizer
    const theirs = embedded && text !== '' && (await counter.text(options.model ?? name, text).catch(() => undefined))
    if (theirs) return fromEngine(model, theirs, false)
    const tokens = await this.#meter.tokenize({ model: name, text })
    return { model: name, count: tokens.length, estimated: embedded, tokens: async () => tokens }
  }

  /** What cannot be forwarded, or counted by the engine just now, can still be estimated. */
  async #askEngine(measured: Measured): Promise<EngineCount | undefined> {
    const { conversation, model } = measured
    const { options, counter } = this.#engines.upstreamOf(model)
    try {
      checkForwardable(conversation)
      const chunks = bodyChunks(conversation, measured.enginePrompt(), {
        model: options.model ?? model.name,
        engine: model.engine,
      })
      return await counter.request(Buffer.concat(chunks).toString())
    } catch {
      return undefined
    }
  }
}

function fromEngine(model: Model, { count, tokens }: EngineCount, estimated: boolean): Count {
  return { model: model.name, count, estimated, tokens: async () => tokens }
}

/** The ids of the rendered template. Without a template, those of the prompt's texts, whose framing has no ids. */
async function ownTokens(measured: Measured): Promise<Uint32Array> {
  const { conversation, model, prompt } = measured
  const { template, tokenizer } = model
  if (template) {
    const written = measured.enginePrompt()
    const tools = template.tools(conversation, written).json
    const text = await template.render(
      [written.system, ...written.messages.from(0)],
      [tools],
      template.variables(conversation),
    )
    return tokenizer.native.encode(text, true).catch(throwNative)
  }
  const written = prompt.parts.filter(
    (part) =>
      !isMedia(part) && part.kind !== 'other' && part.kind !== 'setting' && (part.kind !== 'reasoning' || part.text),
  )
  const fields = written.map((part) => toFields(part, model.policy, model.mediaTokens))
  return model.tokenizer.encode(fields.flatMap(({ labels, text }) => [...labels, text]).join('\n'))
}

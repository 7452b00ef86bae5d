// Holds a tokenizer and a template against an engine's own counting routes, before either is trusted.
import { isDeepStrictEqual } from 'node:util'
import { DEFAULT_MEDIA_TOKENS } from '../../cache/fields.ts'
import { stringify } from '../../json/values.ts'
import { runSync } from '../../native/time-slices.ts'
import { engineMessages } from '../../prompt/messages.ts'
import { readRequest } from '../../protocols/read.ts'
import type { LoadedTokenizer, TemplateSources } from '../../tokenizer/index.ts'
import type { EngineCounter } from '../counter.ts'
import type { EngineKind } from '../profile.ts'
import { requestChunks, writePrompt } from '../request/engine-prompt.ts'
import { sampleCall, sampleTool, says } from '../request/samples.ts'
import { assumedPlaces, type TagCost } from '../request/tenant-tag.ts'
import { ModelTemplate } from '../template/model-template.ts'
import { findTagPlaces, measureTag } from '../template/tag-probe.ts'

/** Letters of several scripts, digits, code and runs of white space, on which tokenizers differ. */
const TEXT = "Wie heißt 北京 auf Bengali: বেইজিং? 🙂\n\n  It's 1234567.89\n\tif (x_y[0] >= 42) return camelCase;"
const CALL = sampleCall('get_weather', 1)
const SAMPLES = [
  { messages: [says('user', TEXT), says('assistant', 'Yes.'), says('user', 'Why?')] },
  {
    messages: [
      says('system', 'Be brief.'),
      says('user', 'Is it warm?'),
      { ...says('assistant', ''), reasoning_content: 'I should look.', tool_calls: [CALL] },
      { ...says('tool', '21 °C'), tool_call_id: CALL.id },
    ],
    tools: [sampleTool('get_weather')],
  },
]

const defaultThinking = (on: boolean): string =>
  `{% set enable_thinking = enable_thinking if enable_thinking is defined else ${on} +%}`
/** What an engine may do without saying: add the first token itself, or turn thinking on or off by default. */
const PRELUDES = ['', defaultThinking(true), defaultThinking(false)].flatMap((prelude) => [
  prelude,
  `{{ bos_token }}${prelude}`,
])

/** Asks one engine's counting routes about one model. */
export class Verifier {
  readonly #counter: EngineCounter
  readonly #model: string
  readonly #kind: EngineKind | undefined

  constructor(counter: EngineCounter, model: string, kind: EngineKind | undefined) {
    this.#counter = counter
    this.#model = model
    this.#kind = kind
  }

  async acceptsTokenizer(tokenizer: LoadedTokenizer): Promise<boolean> {
    const theirs = await this.#counter.text(this.#model, TEXT).catch(() => undefined)
    return theirs !== undefined && isDeepStrictEqual([...(await tokenizer.encode(TEXT))], theirs.tokens)
  }

  /**
   * The template as the engine renders it, if it does. With the model's own tokenizer the ids are compared, and
   * without it the text, which only llama.cpp gives.
   */
  async acceptedTemplate(sources: TemplateSources, tokenizer: LoadedTokenizer): Promise<TemplateSources | undefined> {
    const samples = await Promise.all(
      SAMPLES.map(async (sample) => {
        const conversation = readRequest('chat', { model: this.#model, ...sample })
        const prompt = runSync(
          writePrompt(conversation, engineMessages(conversation.messages, { laterSystem: 'system' })),
        )
        const messages = [prompt.system, ...prompt.messages.from(0)]
        const json = this.#json(messages, [prompt.tools])
        const asking = tokenizer.embedded ? this.#counter.rendered(json) : this.#ids(json)
        return { conversation, prompt, messages, theirs: await asking.catch(() => undefined) }
      }),
    )
    if (samples[0]?.theirs === undefined) return undefined
    const agrees = async (template: ModelTemplate): Promise<boolean> => {
      // An engine that refuses tools is never sent any that it bills.
      for (const { conversation, prompt, messages, theirs } of samples.filter(
        (sample) => sample.theirs !== undefined,
      )) {
        const text = await template.render(messages, [template.tools(conversation, prompt).json])
        // llama.cpp leaves the first token to its tokenizer.
        const texts = [theirs, `${tokenizer.templateVariables.bos_token}${theirs}`]
        const ids = typeof theirs === 'string' ? undefined : [...(await tokenizer.native.encode(text, true))]
        if (!(ids ? isDeepStrictEqual(ids, theirs) : texts.includes(text))) return false
      }
      return true
    }
    for (const prelude of PRELUDES) {
      const tried = Object.fromEntries(Object.entries(sources).map(([name, source]) => [name, prelude + source]))
      const template = await this.#load(tried, tokenizer)
      if (template && (await agrees(template).catch(() => false))) return tried
    }
    return undefined
  }

  /** What the tenants' tag adds by the engine's own count, if it gives one. */
  async tagCost(sources: TemplateSources, tokenizer: LoadedTokenizer): Promise<TagCost | undefined> {
    const template = await this.#load(sources, tokenizer)
    const places = await (template ? findTagPlaces(template.render.bind(template)) : Promise.reject()).catch(() =>
      assumedPlaces(this.#kind),
    )
    let counted = false
    const encode = async (messages: readonly Buffer[], tools: readonly Buffer[]): Promise<readonly number[]> => {
      const ids = await this.#ids(this.#json(messages, tools))
      if (!ids) throw new Error('the engine gave no count')
      counted = true
      return ids
    }
    const cost = await measureTag(places, encode, true)
    return counted ? cost : undefined
  }

  #load(sources: TemplateSources, tokenizer: LoadedTokenizer): Promise<ModelTemplate | undefined> {
    const options = { tokenizer, kind: this.#kind, mediaTokens: DEFAULT_MEDIA_TOKENS }
    return ModelTemplate.load(sources, options).catch(() => undefined)
  }

  #json(messages: readonly Buffer[], tools: readonly Buffer[]): string {
    return Buffer.concat(requestChunks(`"model":${stringify(this.#model)},`, messages, tools, '')).toString()
  }

  async #ids(json: string): Promise<readonly number[] | undefined> {
    return (await this.#counter.request(json))?.tokens
  }
}

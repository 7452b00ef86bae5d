import { LRUCache } from 'lru-cache'
import type { ChatTemplate } from '#binding'
import type { MediaTokens } from '../../cache/fields.ts'
import { jsonObject, stringify } from '../../json/values.ts'
import { callNative, native } from '../../native/index.ts'
import { type MaybePromise, onThreadPool } from '../../native/thread-pool.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { isPrefill, type LaterSystem } from '../../prompt/messages.ts'
import type { LoadedTokenizer, TemplateSources } from '../../tokenizer/index.ts'
import type { EngineKind } from '../profile.ts'
import { type EnginePrompt, requestChunks } from '../request/engine-prompt.ts'
import { toolsJson } from '../request/messages.ts'
import { samplePrompt, says } from '../request/samples.ts'
import { countsFar, testedMarkup, windowsHold } from './window-probe.ts'

export interface TemplateOptions {
  readonly tokenizer: Pick<LoadedTokenizer, 'templateVariables'>
  readonly kind: EngineKind | undefined
  readonly mediaTokens: MediaTokens
}

/** The tools as a template gets them. */
export interface TemplateTools {
  readonly json: Buffer
  /** The `tool_choice`, where an unknown engine may render other tools for it. */
  readonly choice?: string | undefined
}

const NO_TOOLS: TemplateTools = { json: Buffer.alloc(0) }
/** Callers choose the variables, so only so many sets of them, and only short ones, are probed. */
const MAX_PROBED = 64
const MAX_PROBED_LENGTH = 1024
const PROBE = 'Probe text'

/** SGLang renders a message that is to be continued as a generation prompt, and puts its text after that. */
function continuingAsSglang(source: string): string {
  const detach = `{% if continue_final_message and messages[-1].role == 'assistant' and messages[-1].content is string %}\
{% set continued_text = messages[-1].content %}{% set messages = messages[:-1] %}{% set add_generation_prompt = true %}\
{% endif +%}`
  return `${detach}${source.replace(/\r?\n$/, '')}{{ continued_text }}`
}

/** A model's chat template, given what its engine would give it. */
export class ModelTemplate {
  readonly sources: readonly string[]
  readonly #plain: ChatTemplate
  readonly #withTools: ChatTemplate
  readonly #kind: EngineKind | undefined
  /** The variables of a request that sets none. */
  readonly #usual: string
  readonly #markup: readonly Buffer[]
  readonly #countsFar: boolean
  readonly #takesWindows = new LRUCache<string, MaybePromise<boolean>>({ max: MAX_PROBED })
  readonly #systemsWithMarkup = new WeakMap<Buffer, boolean>()
  readonly #dialectTools = new WeakMap<Conversation['tools'], Buffer>()

  private constructor(plain: string, withTools: string | undefined, options: TemplateOptions, contentAsList: boolean) {
    const { kind, mediaTokens, tokenizer } = options
    const dialect = {
      contentAsList,
      // The name that gpt-oss knows it by.
      reasoningAsThinking: kind === 'llama.cpp' || kind === 'vllm',
      imageTokens: mediaTokens.image,
      audioTokens: mediaTokens.audio,
      fileTokens: mediaTokens.file,
    }
    const compile = (source: string): ChatTemplate =>
      callNative(() => new native.ChatTemplate(kind === 'sglang' ? continuingAsSglang(source) : source, dialect))
    this.sources = withTools === undefined ? [plain] : [plain, withTools]
    this.#plain = compile(plain)
    this.#withTools = withTools === undefined ? this.#plain : compile(withTools)
    this.#kind = kind
    this.#markup = this.sources.flatMap(testedMarkup).map((text) => Buffer.from(text))
    this.#countsFar = this.sources.some(countsFar)
    const usual = { ...tokenizer.templateVariables, documents: null, add_generation_prompt: true }
    this.#usual = `,${stringify(usual).slice(1, -1)}`
  }

  /** Engines give content as a list of blocks to a template that shows nothing of a string. */
  static async load(
    { default: plain, toolUse }: TemplateSources,
    options: TemplateOptions,
  ): Promise<ModelTemplate | undefined> {
    if (plain === undefined) return undefined
    const showsText = async (template: ModelTemplate): Promise<boolean> =>
      (await template.renderSample([says('user', PROBE)]).catch(() => '')).includes(PROBE)
    const forStrings = new ModelTemplate(plain, toolUse, options, false)
    if (await showsText(forStrings)) return forStrings
    const forLists = new ModelTemplate(plain, toolUse, options, true)
    return (await showsText(forLists)) ? forLists : forStrings
  }

  compiled(tools: Buffer): ChatTemplate {
    return tools.length > 0 ? this.#withTools : this.#plain
  }

  /** The members of the template's request beside the messages and tools. Of two with one name, the later counts. */
  variables(conversation: Conversation): string {
    const { endpoint, body, settings, templateKwargs } = conversation
    const chat = endpoint === 'chat' ? body.value : undefined
    let json = this.#usual
    if (chat?.continue_final_message === true || isPrefill(conversation)) {
      json += ',"add_generation_prompt":false,"continue_final_message":true'
    } else if (chat?.add_generation_prompt === false) json += ',"add_generation_prompt":false'
    if (settings.effort) {
      const thinks = settings.effort.json !== '"none"'
      json += `,"reasoning_effort":${settings.effort.json}`
      if (this.#kind === 'vllm' || this.#kind === 'sglang') json += `,"enable_thinking":${thinks}`
      if (this.#kind === 'sglang') json += `,"thinking":${thinks}`
    }
    return templateKwargs ? `${json},${jsonObject(templateKwargs).slice(1, -1)}` : json
  }

  /** SGLang renders no tools for a `tool_choice` of `none`, and only the named one for a name. */
  tools({ settings }: Conversation, prompt: EnginePrompt): TemplateTools {
    const tools = prompt.toolParts
    if (prompt.tools.length === 0) return NO_TOOLS
    const kind = this.#kind
    const sent = settings.engineToolChoice?.json
    const choice = sent === '"required"' ? undefined : sent
    if (kind === undefined) return { json: prompt.tools, choice }
    if (kind === 'sglang' && choice !== undefined) {
      const name = JSON.parse(choice)?.function?.name
      return {
        json: Buffer.from(
          toolsJson(
            tools.filter((tool) => tool.kind === 'tool' && tool.name === name),
            kind,
          ),
        ),
      }
    }
    const json = this.#dialectTools.get(tools) ?? Buffer.from(toolsJson(tools, kind))
    // Nearly always the engine changes nothing, and then there is no second copy to keep.
    this.#dialectTools.set(tools, json.equals(prompt.tools) ? prompt.tools : json)
    return { json }
  }

  /** The template's request, from messages and tools as `requestChunks` takes them. */
  request(messages: readonly Buffer[], tools: readonly Buffer[], variables: string = this.#usual): Buffer[] {
    const hasTools = tools.some(({ length }) => length > 0)
    return requestChunks(hasTools ? '' : '"tools":null,', messages, tools, variables)
  }

  /** The rendered text, without media. */
  render(messages: readonly Buffer[], tools: readonly Buffer[], variables?: string, at = Date.now()): Promise<string> {
    const template = this.compiled(tools.at(-1) ?? NO_TOOLS.json)
    const request = Buffer.concat(this.request(messages, tools, variables))
    return onThreadPool(() => template.renderRequest(request, at))
  }

  renderSample(chatMessages: readonly object[]): Promise<string> {
    const { system, messages } = samplePrompt(chatMessages)
    return this.render([system, ...messages.from(0)], [])
  }

  /** Whether a follow-up with these variables needs only its end rendered. The first to ask waits for a probe. */
  takesWindows(variables: string): MaybePromise<boolean> {
    if (this.#countsFar || variables.length > this.#usual.length + MAX_PROBED_LENGTH) return false
    const known = this.#takesWindows.get(variables)
    if (known !== undefined) return known
    const probing = windowsHold((messages, tools) => this.render(messages, tools, variables, 0)).then((holds) => {
      this.#takesWindows.set(variables, holds)
      return holds
    })
    this.#takesWindows.set(variables, probing)
    return probing
  }

  hasMarkup(system: Buffer): boolean {
    const has = this.#systemsWithMarkup.get(system) ?? this.#markup.some((markup) => system.includes(markup))
    this.#systemsWithMarkup.set(system, has)
    return has
  }

  /** The first message from `from` on with markup that the template looks for. A tool's result changes no other message. */
  firstWithMarkup({ roles, ends, messages }: EnginePrompt, from: number): number {
    for (let index = from; index < roles.length && this.#markup.length > 0; index++) {
      if (roles[index] === 't') continue
      const start = ends[index - 1] ?? 0
      const message = messages.from(start)[0]?.subarray(0, (ends[index] as number) - start)
      if (this.#markup.some((markup) => message?.includes(markup))) return index
    }
    return Infinity
  }

  /** Tries a system message in mid-conversation, to see how one keeps its place. */
  async findLaterSystem(): Promise<LaterSystem> {
    const keepsPlace = async (role: string): Promise<boolean> => {
      const roles = ['system', 'user', 'assistant', role, 'user']
      const text = await this.renderSample(roles.map((role, index) => says(role, `probe-${index}`))).catch(() => '')
      return text.match(/probe-[1-4]/g)?.join() === 'probe-1,probe-2,probe-3,probe-4'
    }
    return (await keepsPlace('system')) ? 'system' : (await keepsPlace('user')) ? 'user' : 'joined'
  }
}

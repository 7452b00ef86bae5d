import { setTimeout as sleep } from 'node:timers/promises'
import { messageOf } from '../../errors.ts'
import {
  type LoadedTokenizer,
  readTemplate,
  type TemplateSources,
  type TokenizerSource,
} from '../../tokenizer/index.ts'
import type { EngineCounter } from '../counter.ts'
import type { GatewayLog } from '../log.ts'
import type { ServingEngine } from '../profile.ts'
import type { Description, ModelDescription } from './engines.ts'
import { Verifier } from './verify.ts'

export interface Lesson {
  /** One for each replica. */
  readonly descriptions: readonly (Description | undefined)[]
  readonly counter: EngineCounter
  /** The engine's name for the model. If omitted, whichever a caller asks for. */
  readonly model: string | undefined
  /** The model's settings, which override what the engine says. */
  readonly settings: { readonly tokenizer?: TokenizerSource | undefined; readonly chatTemplate?: string | undefined }
  readonly loadTokenizer: (source: TokenizerSource | undefined) => Promise<LoadedTokenizer>
  readonly log: GatewayLog
}

const COUNTING_KINDS = new Set<unknown>(['llama.cpp', 'vllm', 'sglang'])
/** A start waits this long for a tokenizer that only the engine asked for. */
const DOWNLOAD_MS = 60_000
const COUNTS_DIFFER = "its token counts differ from the engine's"
const THINKING = /enable_thinking|reasoning_content|reasoning_effort|<think>/
/** vLLM's parsers for these models drop a call to a tool that is not listed, as the other engines do for all. */
const CHECKS_TOOL_NAMES = /glm|minimax|<arg_key>/i

/** What holds for a model on all of an engine's replicas, with the tokenizer and template that its counts bear out. */
export async function learnEngine(lesson: Lesson): Promise<ServingEngine> {
  const { descriptions, counter, settings, log } = lesson
  const [id, { tokenizers = [], template: named, templateVariables, unloaded, adapterOf, sendAs: _, ...described }] =
    agreed(descriptions, lesson.model)
  const profile = { ...described, adapter: adapterOf === undefined ? undefined : lesson.model }
  if (!COUNTING_KINDS.has(profile.kind) || id === undefined || unloaded) return profile
  const verifier = new Verifier(counter, id, profile.kind)
  const distrust = (what: string, fields: object): void =>
    log.warn({ model: id, ...fields }, `the ${what} that the engine names is not used`)

  // A setting that cannot be loaded is reported by the meter, which knows its place.
  let tokenizer = await lesson.loadTokenizer(settings.tokenizer).catch(() => undefined)
  if (!tokenizer) return profile
  for (const source of settings.tokenizer === undefined ? tokenizers : []) {
    try {
      const late = sleep(DOWNLOAD_MS, undefined, { ref: false }).then(() =>
        Promise.reject(new Error('it did not load in time')),
      )
      const candidate = await Promise.race([lesson.loadTokenizer(source), late])
      if (!(await verifier.acceptsTokenizer(candidate))) throw new Error(COUNTS_DIFFER)
      tokenizer = candidate
      break
    } catch (error) {
      distrust('tokenizer', { tokenizer: source, problem: messageOf(error) })
    }
  }
  if (tokenizer.embedded && templateVariables) tokenizer = { ...tokenizer, templateVariables }

  const read = async (source: string | undefined): Promise<TemplateSources> =>
    source === undefined ? {} : { default: await readTemplate(source).catch(() => undefined) }
  let templates: TemplateSources | undefined
  if (settings.chatTemplate !== undefined) templates = await read(settings.chatTemplate)
  else {
    const candidates = [await read(named), tokenizer.templates].filter((sources) => sources.default !== undefined)
    for (const sources of candidates) templates ??= await verifier.acceptedTemplate(sources, tokenizer)
    if (!templates && candidates.length > 0) distrust('chat template', { problem: COUNTS_DIFFER })
    // The template of a tokenizer that the settings name is a setting too.
    templates ??= settings.tokenizer === undefined ? {} : tokenizer.templates
  }
  const needsCost = !profile.honoursCacheSalt && (tokenizer.embedded || templates.default === undefined)
  return {
    ...profile,
    thinks: profile.thinks ?? (templates.default === undefined ? undefined : THINKING.test(templates.default)),
    callsUnlistedTools: profile.kind === 'vllm' && !CHECKS_TOOL_NAMES.test([id, tokenizers, templates.default].join()),
    tokenizer,
    templates,
    tagCost: needsCost ? await verifier.tagCost(templates, tokenizer) : undefined,
  }
}

/** The ids of an engine's models, without their adapters. */
export function baseModels({ models }: Description): string[] {
  return [...models].filter(([, { adapterOf }]) => adapterOf === undefined).map(([id]) => id)
}

/** The engine's id for the model, and what its replicas agree on. The salt is trusted only once all have said so. */
export function agreed(
  descriptions: Lesson['descriptions'],
  model: string | undefined,
): [string | undefined, ModelDescription] {
  const heard = descriptions.filter((description) => description !== undefined)
  const idIn = (description: Description): string | undefined => {
    const { kind, models } = description
    // All but Ollama serve one model, some of them under any name.
    const bases = baseModels(description)
    const only = bases.length === 1 && kind !== 'ollama' ? bases[0] : undefined
    return [model, `${model}:latest`].find((name) => name !== undefined && models.has(name)) ?? only
  }
  const all = heard.map(
    (description): ModelDescription => ({ ...description.engine, ...description.models.get(idIn(description) ?? '') }),
  )
  const [first = {}] = all
  const shared = Object.entries(first).filter(
    ([key, value]) =>
      key === 'version' ||
      all.every((other) => JSON.stringify(other[key as keyof ModelDescription]) === JSON.stringify(value)),
  )
  const profile: ModelDescription = Object.fromEntries(shared)
  const honoursCacheSalt = heard.length < descriptions.length ? undefined : profile.honoursCacheSalt
  // An adapter is counted as its base model, which every replica has.
  const id = first.adapterOf ?? (heard[0] && idIn(heard[0]))
  return [id, { ...profile, honoursCacheSalt, unloaded: all.some(({ unloaded }) => unloaded) }]
}

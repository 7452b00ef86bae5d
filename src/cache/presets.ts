import { MAX_PARTS } from '../json/limits.ts'
import type { BlockPolicy, MarkerPolicy, NoCachePolicy, Policy, PresetName } from './policy.ts'

const automatic: BlockPolicy = {
  preset: 'automatic',
  servedBy: 'engine',
  stores: 'blocks',
  order: ['system', 'tools', 'messages'],
  settings: { start: ['templateKwargs', 'thinkingSwitch', 'engineFields', 'effort'], tools: ['engineToolChoice'] },
  arguments: 'value',
  keepsReasoning: true,
  blockTokens: 1568,
  minTokens: 0,
  ttlSeconds: 600,
  readMultiple: 0.25,
}

const explicit: MarkerPolicy = {
  preset: 'explicit',
  servedBy: 'engine',
  stores: 'markers',
  order: ['tools', 'system', 'messages'],
  settings: {
    start: ['templateKwargs', 'engineFields', 'effort'],
    messages: ['engineToolChoice', 'images', 'thinkingSwitch'],
  },
  arguments: 'value',
  keepsReasoning: true,
  markerRules: 'anthropic',
  maxMarkers: 4,
  lookback: 20,
  minTokens: 1024,
  lifetimes: { '5m': { seconds: 300, writeMultiple: 1.25 }, '1h': { seconds: 3600, writeMultiple: 2 } },
  readMultiple: 0.1,
}

const none: NoCachePolicy = {
  preset: 'none',
  servedBy: 'engine',
  stores: 'nothing',
  order: automatic.order,
  settings: {},
  arguments: 'value',
  keepsReasoning: true,
  minTokens: 0,
  readMultiple: 1,
}

type Version = readonly [major: number, minor: number]

/** A row holds from its version until the next row's, so a model newer than the table follows the newest. */
type ByVersion<Rules> = readonly (readonly [from: Version, rules: Rules])[]

type ClaudeRules = Pick<MarkerPolicy, 'minTokens' | 'readMultiple' | 'keepsReasoning'>

const claude = (minTokens: number, readMultiple: number, reasoning: 'keeps' | 'drops'): ClaudeRules => ({
  minTokens,
  readMultiple,
  keepsReasoning: reasoning === 'keeps',
})

/** The minimum, the read multiple, and what becomes of thinking from before the newest user turn. */
const CLAUDE: Readonly<Record<string, ByVersion<ClaudeRules>>> = {
  opus: [
    [[0, 0], claude(1024, 0.1, 'drops')],
    [[4, 5], claude(4096, 0.1, 'keeps')],
    [[4, 7], claude(2048, 0.1, 'keeps')],
    [[4, 8], claude(1024, 0.1, 'keeps')],
    [[5, 0], claude(512, 0.1, 'keeps')],
    [[5, 5], claude(512, 0.05, 'keeps')],
  ],
  sonnet: [
    [[0, 0], claude(1024, 0.1, 'drops')],
    [[4, 6], claude(1024, 0.1, 'keeps')],
    [[5, 5], claude(512, 0.05, 'keeps')],
  ],
  haiku: [
    [[0, 0], claude(2048, 0.1, 'drops')],
    [[4, 5], claude(4096, 0.1, 'drops')],
  ],
  fable: [
    [[0, 0], claude(512, 0.1, 'keeps')],
    [[5, 1], claude(512, 0.025, 'keeps')],
  ],
  mythos: [
    // Mythos Preview, whose name has no version.
    [[0, 0], claude(2048, 0.1, 'keeps')],
    [[5, 0], claude(512, 0.1, 'keeps')],
  ],
}

/** The newest version of each family whose minimum is published. */
const NEWEST_KNOWN: Readonly<Record<string, Version>> = {
  opus: [5, 5],
  sonnet: [5, 5],
  haiku: [4, 5],
  fable: [5, 1],
  mythos: [5, 1],
}

const anthropic: MarkerPolicy = {
  ...explicit,
  preset: 'anthropic',
  servedBy: 'provider',
  settings: {
    system: ['webSearch', 'citations', 'speed', 'outputFormat'],
    messages: ['toolChoice', 'images', 'thinking', 'effort'],
  },
  arguments: 'sent',
}

const openaiBlocks: BlockPolicy = {
  preset: 'openai',
  servedBy: 'provider',
  stores: 'blocks',
  order: ['tools', 'system', 'messages'],
  settings: { start: ['effort', 'outputFormat'] },
  arguments: 'sent',
  keepsReasoning: true,
  blockTokens: 128,
  minTokens: 1024,
  ttlSeconds: 600,
  readMultiple: 0.1,
}

const openaiMarkers: MarkerPolicy = {
  preset: 'openai',
  servedBy: 'provider',
  stores: 'markers',
  order: openaiBlocks.order,
  settings: { start: ['cacheKey', 'effort', 'outputFormat'] },
  arguments: 'sent',
  keepsReasoning: true,
  markerRules: 'openai',
  maxMarkers: 4,
  // OpenAI bounds the stored breakpoints that it considers, not their distance from a marker.
  lookback: MAX_PARTS,
  minTokens: 1024,
  // The rate of a 12h write is not published. This one is from LiteLLM's price list.
  lifetimes: { '30m': { seconds: 1800, writeMultiple: 1.25 }, '12h': { seconds: 43_200, writeMultiple: 2.5 } },
  readMultiple: 0.1,
}

const GPT: ByVersion<Policy> = [
  [[0, 0], { ...openaiBlocks, readMultiple: 0.5 }],
  [[4, 1], { ...openaiBlocks, readMultiple: 0.25 }],
  [[5, 0], openaiBlocks],
  // From 5.5 the only retention is 24h. That is an upper bound, so an earlier miss is the provider's and no expiry.
  [[5, 5], { ...openaiBlocks, ttlSeconds: 86_400 }],
  [[5, 6], openaiMarkers],
]

// A version's numbers have two digits at most, which tells them from a date.
const VERSION = String.raw`(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)`
const FAMILY_THEN_VERSION = new RegExp(`(?:${Object.keys(CLAUDE).join('|')})[-_ ]${VERSION}`)
const VERSION_THEN_FAMILY = new RegExp(`claude-${VERSION}`)
const GPT_VERSION = /gpt-?(\d)(?:\.(\d{1,2}))?/
/** Models whose rules are not those of their version. */
const OPENAI_BY_NAME: readonly (readonly [RegExp, Policy])[] = [
  [/(?:^|[/:])(?:o1|o3-mini)/, { ...openaiBlocks, readMultiple: 0.5 }],
  [/(?:^|[/:])o[34]/, { ...openaiBlocks, readMultiple: 0.25 }],
  [/gpt-6\.1-sol/, { ...openaiMarkers, readMultiple: 0.05 }],
]

function versionIn(name: string, pattern: RegExp): Version | undefined {
  const found = pattern.exec(name)
  return found ? [Number(found[1]), Number(found[2] ?? 0)] : undefined
}

const isAfter = (a: Version, b: Version): boolean => (a[0] - b[0] || a[1] - b[1]) > 0

function rulesAt<Rules>(table: ByVersion<Rules>, version: Version): Rules | undefined {
  return table.findLast(([from]) => !isAfter(from, version))?.[1]
}

/** Reads `claude-opus-4-5`, `claude-3-5-haiku`, `anthropic/claude-sonnet-4.5`, and the ids of Bedrock and Vertex. */
function claudeModel(model: string): { family: string; version: Version } | undefined {
  const name = model.toLowerCase()
  const family = Object.keys(CLAUDE).find((known) => name.includes(known))
  const version = versionIn(name, VERSION_THEN_FAMILY) ?? versionIn(name, FAMILY_THEN_VERSION)
  if (family && version) return { family, version }
  return name.includes('mythos-preview') ? { family: 'mythos', version: [0, 0] } : undefined
}

/** Whether the `anthropic` preset holds this model's own minimum, and not that of the nearest model. */
export function knowsClaudeModel(model: string): boolean {
  const found = claudeModel(model)
  return found !== undefined && !isAfter(found.version, NEWEST_KNOWN[found.family] as Version)
}

function anthropicFor(model: string): MarkerPolicy {
  const found = claudeModel(model)
  return { ...anthropic, ...(found && rulesAt(CLAUDE[found.family] ?? [], found.version)) }
}

function openaiFor(model: string): Policy {
  const name = model.toLowerCase()
  const version = versionIn(name, GPT_VERSION)
  return (
    OPENAI_BY_NAME.find(([pattern]) => pattern.test(name))?.[1] ?? (version && rulesAt(GPT, version)) ?? openaiBlocks
  )
}

/** The providers' presets differ from model to model. */
export function presetFor(name: PresetName, model: string): Policy {
  if (name === 'anthropic') return anthropicFor(model)
  if (name === 'openai') return openaiFor(model)
  return { automatic, explicit, none }[name]
}

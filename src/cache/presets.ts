import type { BlockPolicy, MarkerPolicy, NoCachePolicy, Policy, PresetName } from './policy.ts'

const automatic: BlockPolicy = {
  preset: 'automatic',
  stores: 'blocks',
  order: ['system', 'tools', 'messages'],
  settings: { start: ['templateKwargs', 'effort'] },
  arguments: 'value',
  keepsReasoning: true,
  blockTokens: 1568,
  minTokens: 0,
  ttlSeconds: 600,
  readMultiple: 0.25,
}

const explicit: MarkerPolicy = {
  preset: 'explicit',
  stores: 'markers',
  order: ['tools', 'system', 'messages'],
  settings: {
    start: ['templateKwargs', 'effort'],
    system: ['webSearch', 'citations', 'speed'],
    messages: ['toolChoice', 'images', 'thinking'],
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
  stores: 'nothing',
  order: automatic.order,
  settings: {},
  arguments: 'value',
  keepsReasoning: true,
  minTokens: 0,
  readMultiple: 1,
}

function anthropic(_model: string): MarkerPolicy {
  return {
    ...explicit,
    preset: 'anthropic',
    settings: { system: ['webSearch', 'citations', 'speed'], messages: ['toolChoice', 'images', 'thinking', 'effort'] },
    arguments: 'sent',
  }
}

function openai(_model: string): Policy {
  return { ...automatic, preset: 'openai', arguments: 'sent', blockTokens: 128, minTokens: 1024, readMultiple: 0.1 }
}

/** The providers' presets differ from model to model. */
export function presetFor(name: PresetName, model: string): Policy {
  if (name === 'anthropic') return anthropic(model)
  if (name === 'openai') return openai(model)
  return { automatic, explicit, none }[name]
}

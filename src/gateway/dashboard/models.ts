import type { Policy } from '../../cache/policy.ts'
import { type Content, html } from '../../html/markup.ts'
import type { ModelInfo } from '../../meter/models.ts'
import type { Page } from './layout.ts'
import { count, exactDollars, name, numberColumn, table, textColumn } from './parts.ts'
import type { Visit } from './visit.ts'

export function modelsPage({ models }: Visit): Page {
  const writes = ({ rates }: ModelInfo): string[] =>
    Object.entries(rates?.cacheWrite ?? {}).map(([ttl, value]) => `${rate(value)} (${ttl})`)
  const rows = table<ModelInfo>(
    'Models',
    [
      textColumn('Model', ({ id }) => (id === '*' ? 'Any other model' : name(id))),
      numberColumn('Input', ({ rates }) => (rates ? rate(rates.input) : html`<span class="muted">no price</span>`)),
      numberColumn('Cached input', ({ rates }) => rate(rates?.cachedInput)),
      models.some((model) => writes(model).length > 0) &&
        numberColumn('Cache write', (model) => writes(model).join(', ') || '–'),
      numberColumn('Output', ({ rates }) => rate(rates?.output)),
      textColumn('Caching', ({ policy }) => caching(policy)),
      textColumn('Kept for', ({ policy }) => lifetime(policy)),
    ],
    models,
  )
  const body = html`<div class="row"><h1>Models</h1><small>US dollars per million tokens</small></div><section class="card">${rows}</section>`
  return { title: 'Models', tab: 'models', body }
}

/** The least that each of a visit's models caches, in words. */
export function minimums({ models }: Visit): string {
  const least = models.flatMap(({ id, policy }) => {
    const block = policy.stores === 'blocks' ? policy.blockTokens : 1
    const tokens = Math.max(1, Math.ceil(policy.minTokens / block)) * block
    return policy.stores === 'nothing' ? [] : `${count(tokens)} tokens${models.length > 1 ? ` on ${id}` : ''}`
  })
  return least.length > 0 ? `The shortest prefix that is cached is ${least.join(', and ')}.` : ''
}

/** A price is never rounded. */
const rate = (amount: string | null | undefined): string => (amount == null ? '–' : exactDollars(amount))

function caching(policy: Policy): Content {
  if (policy.stores === 'nothing') return 'None'
  if (policy.stores === 'blocks') return `Automatic, in blocks of ${count(policy.blockTokens)}`
  return `At markers, from ${count(policy.minTokens)} tokens`
}

function lifetime(policy: Policy): string {
  if (policy.stores === 'nothing') return '–'
  if (policy.stores === 'markers') return Object.keys(policy.lifetimes).join(' or ')
  const { ttlSeconds: seconds } = policy
  if (!Number.isFinite(seconds)) return 'No limit'
  return seconds % 3600 === 0 ? `${seconds / 3600}h` : seconds % 60 === 0 ? `${seconds / 60}m` : `${seconds}s`
}

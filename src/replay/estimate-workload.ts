import * as v from 'valibot'
import type { Price } from '../billing/rates.ts'
import { isObject } from '../json/values.ts'
import type { ModelTerms } from '../meter/options.ts'
import { checkSettings, invalidConfig, nonEmptyText, termsSchema, wholeNumber } from '../meter/schema.ts'

export const ARRIVALS = ['random', 'even'] as const

/** A price whose output rate may be left out while there is no output. */
export type WorkloadPrice = Omit<Price, 'output'> & { output?: Price['output'] | undefined }

/** A day's traffic. */
export interface Workload {
  /** The tokens that open every prompt alike, such as tools and a rulebook. */
  fixedTokens: number
  /** The tokens that are new in each request. If omitted, 0. */
  varyingTokens?: number | undefined
  /** The tokens of each reply. Later turns send them back. If omitted, 0. */
  outputTokens?: number | undefined
  /** Every turn counts as a request. */
  requestsPerDay: number
  /** Dollars per million tokens, or a function that gives them for a prompt's length. */
  price: WorkloadPrice | ((promptTokens: number) => Price)
  /** If omitted, `explicit`. */
  cache?: ModelTerms['cache']
  /** Chooses among the rules of a provider's preset. */
  model?: string | undefined
  /** The requests in one conversation. If omitted, 1. */
  turns?: number | undefined
  /** If omitted, 60. */
  secondsBetweenTurns?: number | undefined
  /** How many different fixed parts share the traffic equally. If omitted, 1. */
  prefixes?: number | undefined
  /** The hours of a day over which the traffic is spread. If omitted, 24. */
  activeHours?: number | undefined
  /** Whether conversations start at random, as people's do, or evenly, as a timer's do. If omitted, `random`. */
  arrivals?: (typeof ARRIVALS)[number] | undefined
}

/** A workload's traffic, with nothing left out. */
export type Traffic = { [Key in Exclude<keyof Workload, 'price' | 'cache' | 'model'>]-?: NonNullable<Workload[Key]> }

const MAX_TOKENS = 100_000_000
const HOURS = 'must be a number of hours, above 0 and at most 24'
const tokens = wholeNumber(0, MAX_TOKENS)

const workloadSchema = v.strictObject({
  fixedTokens: tokens,
  varyingTokens: v.optional(tokens),
  outputTokens: v.optional(tokens),
  requestsPerDay: wholeNumber(1, 1e12),
  price: v.custom((price) => isObject(price) || typeof price === 'function', 'must be an object such as { input: 3 }'),
  cache: v.optional(v.unknown()),
  model: v.optional(nonEmptyText),
  turns: v.optional(wholeNumber(1, 10_000)),
  secondsBetweenTurns: v.optional(wholeNumber(0, 86_400)),
  prefixes: v.optional(wholeNumber(1)),
  activeHours: v.optional(v.pipe(v.number(HOURS), v.gtValue(0, HOURS), v.maxValue(24, HOURS))),
  arrivals: v.optional(v.picklist(ARRIVALS, `must be one of ${ARRIVALS.join(', ')}`)),
})

export function trafficOf(workload: Workload): Traffic {
  checkSettings(workloadSchema, workload)
  const { fixedTokens, varyingTokens = 0, outputTokens = 0, requestsPerDay, turns = 1 } = workload
  const { secondsBetweenTurns = 60, prefixes = 1, activeHours = 24, arrivals = 'random' } = workload
  return {
    fixedTokens,
    varyingTokens,
    outputTokens,
    requestsPerDay,
    turns,
    secondsBetweenTurns,
    prefixes,
    activeHours,
    arrivals,
  }
}

/** The checked terms for a prompt of this length. */
export function termsOf(
  { price: given, cache = 'explicit', outputTokens }: Workload,
  promptTokens: number,
): ModelTerms {
  const listed = typeof given === 'function' ? given(promptTokens) : given
  if (outputTokens && listed.output === undefined)
    throw invalidConfig(['price', 'output'], 'is required to price output')
  const terms = { cache, price: { ...listed, output: listed.output ?? 0 } }
  checkSettings(termsSchema, terms)
  return terms
}

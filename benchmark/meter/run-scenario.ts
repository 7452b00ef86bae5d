// Runs one scenario and prints its figures as JSON.
import { parseArgs } from 'node:util'
import { type BenchmarkArguments, benchmarkArguments } from '../support/corpus.ts'
import { lookup } from './index-size.ts'
import { growth, halves, longPrompt } from './long-prompts.ts'
import { everyTurn, firstRequest, followUp, liveConversations, smallRequest } from './turns.ts'

export type Figures = Record<string, number>
export type Scenario = (variant: number, args: BenchmarkArguments) => Promise<Figures>

const SCENARIOS = {
  followUp,
  everyTurn,
  firstRequest,
  liveConversations,
  smallRequest,
  longPrompt,
  halves,
  growth,
  lookup,
}
export type ScenarioName = keyof typeof SCENARIOS

const { scenario, variant } = parseArgs({ allowPositionals: true, strict: false }).values
console.log(JSON.stringify(await SCENARIOS[scenario as ScenarioName](Number(variant), benchmarkArguments())))

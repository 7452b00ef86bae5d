import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { startLlama } from '../../__test__/services/support/llama.ts'
import { AGENTS, type Agent, type Call } from './agents.ts'
import {
  BLOCK_TOKENS,
  CONTEXT_TOKENS,
  DELEGATED,
  DONE,
  type Play,
  SUMMARY,
  startScriptedEngine,
  TEMPLATE,
  TOKENIZER,
} from './engine.ts'
import { openWorkplace, PAGES } from './workplace.ts'

export interface Result {
  readonly figures: string
  readonly checks: Record<string, boolean>
  readonly output: string
}

const MIN_CALLS = 20
const DEFERRED_TOOL = 'CronList'
const SCRIPTED_MS = 240_000
/** A processor takes minutes over an agent's first prompt. */
const LLAMA_MS = 1_800_000

const sum = <T>(list: readonly T[], of: (item: T) => number): number =>
  list.reduce((total, item) => total + of(item), 0)
const percent = (share: number): string => `${(100 * share).toFixed(2)}%`

/** Reads pages until there have been enough calls and a compaction, with each special case on the way. */
function taskFor(name: string, project: () => string): Play {
  const agent = AGENTS[name] as Agent
  const special: Record<number, (tools: string[]) => Call | 'silence'> = {
    1: (tools) => agent.image(join(project(), 'label.png'), tools),
    2: (tools) => agent.pdf(join(project(), 'waybill.pdf'), tools),
  }
  if (name === 'codex') {
    special[4] = () => 'silence'
    special[6] = () => ['collaboration__spawn_agent', { task_name: 'docks', message: DELEGATED, fork_turns: 'none' }]
    special[7] = () => ['collaboration__wait_agent', {}]
  }
  if (name === 'claude-code') {
    special[6] = () => ['ToolSearch', { query: `select:${DEFERRED_TOOL}` }]
    special[7] = () => [DEFERRED_TOOL, {}]
    special[8] = () => ['Agent', { description: 'Find a dock', prompt: DELEGATED, run_in_background: false }]
  }
  let step = -1
  return (tools, compactions) => {
    step++
    if (step >= PAGES || (step > MIN_CALLS && compactions > 0)) return undefined
    return special[step]?.(tools) ?? agent.shell(`cat page-${step}.txt`, tools)
  }
}

/** `keep` is a folder for the engine's requests and the agent's output. They hold its makers' prompts: commit none. */
export async function runScripted(name: string, keep?: string): Promise<Result> {
  const engine = await startScriptedEngine(taskFor(name, () => place.project))
  const model = { tokenizer: TOKENIZER, chatTemplate: TEMPLATE, cache: { blockTokens: BLOCK_TOKENS } }
  const settings = { upstream: { urls: [engine.url], model: 'scripted' }, models: { '*': model } }
  const place = await openWorkplace(name, settings, SCRIPTED_MS)
  const task = await place.run('Read the freight pages in order, with the label and the waybill.')
  const { served, overlong } = engine
  const before = served.length
  const resumed = await place.run('Is any page left?', true)
  await place.close()
  await engine.close()
  const output = `${task.output}\n${resumed.output}`
  if (keep) {
    mkdirSync(keep, { recursive: true })
    writeFileSync(join(keep, `${name}.json`), JSON.stringify({ served, posts: place.posts, output }))
  }

  const { receipts, posts } = place
  const calls = served.filter(({ called }) => called).length
  const billed = sum(receipts, ({ tokens }) => tokens.cacheRead) / sum(receipts, ({ tokens }) => tokens.input)
  const shared = sum(served, (one) => one.shared) / sum(served, (one) => one.tokens)
  const holds = (one, text: string): boolean => JSON.stringify(one?.body.messages ?? '').includes(text)
  const checks: Result['checks'] = {
    [`finishes a task of ${MIN_CALLS} calls with no error`]:
      task.ok && task.stdout.includes(DONE) && calls >= MIN_CALLS,
    'only overlong prompts are refused': posts.filter(({ status }) => status !== 200).length <= overlong.length,
    'is compacted, and goes on from the summary': served
      .slice(0, before)
      .some((one) => one.kind === 'task' && holds(one, SUMMARY)),
    resumes: resumed.ok && served.slice(before).some((one) => holds(one, SUMMARY) && holds(one, DONE)),
    'each prompt that the engine served has one bill': receipts.length === served.length,
    'billed as cached within 2 points of what is shared, and not above': billed <= shared && shared - billed <= 0.02,
  }
  let figures = `${calls} tool calls in ${served.length} requests, ${percent(billed)} billed as cached, ${percent(shared)} shared`
  if (name === 'codex')
    checks['waits out a silent engine with no retry'] = posts.length === served.length + overlong.length
  if (name === 'claude-code') {
    const search = served.findIndex(({ called }) => called === 'ToolSearch')
    const kept = (receipts[search + 1]?.tokens.cacheRead ?? 0) / (served[search]?.tokens ?? Number.NaN)
    figures += `, ${percent(kept)} of the prefix kept on loading a tool`
    checks['loads a deferred tool and keeps 90% of the prefix'] =
      kept >= 0.9 && holds(served[search + 1], `"name\\":\\"${DEFERRED_TOOL}`)
  }
  if (name === 'claude-code' || name === 'codex')
    checks['delegates a task'] = served.some(({ kind }) => kind === 'delegated')
  return { figures: `scripted engine: ${figures}`, checks, output }
}

/** The model is too small to call a tool, so this holds the wire and the counts to a real engine's. */
export async function runOnLlama(name: string): Promise<Result> {
  // An agent wants more context than the model was trained for, and what the model says does not matter here.
  const args = ['--override-kv', `llama.context_length=int:${CONTEXT_TOKENS}`, '--grammar', 'root ::= "Hello."']
  const llama = await startLlama({ contextTokens: CONTEXT_TOKENS, args })
  const settings = {
    upstream: { urls: [llama.url], model: llama.model },
    models: { '*': { cache: { blockTokens: BLOCK_TOKENS } } },
  }
  const place = await openWorkplace(name, settings, LLAMA_MS)
  const first = await place.run('Say hello.')
  const second = await place.run('Say it again.', true)
  await place.close()
  await llama.service.stop()
  const { receipts, posts } = place
  const last = receipts.at(-1)?.tokens
  return {
    figures: `llama.cpp: ${receipts.length} calls, the last with ${last?.cacheRead} of ${last?.input} tokens cached`,
    checks: {
      'answers and resumes with no error': first.ok && second.ok,
      'the gateway refuses nothing': posts.every(({ status }) => status === 200),
      'a later call is billed as cached': receipts.some(({ tokens }) => tokens.cacheRead > 0),
    },
    output: `${first.output}\n${second.output}`,
  }
}

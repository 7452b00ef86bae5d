// Holds the `anthropic` and `openai` presets against the cache counts that those providers reported.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { createMeter, type Endpoint, type PresetName, type Receipt } from '../index.ts'
import { RequestBody } from '../src/json/body.ts'
import type { JsonObject } from '../src/json/values.ts'
import { readUsage } from '../src/protocols/usage/write.ts'

interface Exchange {
  sequence: string
  endpoint: Endpoint
  request: RequestBody
  usage: JsonObject
}

interface Targets {
  agreement: number
  close: number
}

/** OpenAI routes a request to one of many caches, so no rule can foretell its misses: only its hits have a target. */
const PROVIDERS: [PresetName, Targets | undefined][] = [
  ['anthropic', { agreement: 0.99, close: 0.9 }],
  ['openai', undefined],
]
const FORESEEN = 0.99
const CLOSE = 0.01
const SERVER_TOOL = /^(?:web_|code_|file_search|image_generation|mcp|tool_search|advisor)/

const [folder, verbose] = process.argv.slice(2)
if (!folder) {
  console.error(
    'usage: checks/provider-caches.ts FOLDER [--verbose]  (holds anthropic-cache.jsonl.gz and openai-cache.jsonl.gz)',
  )
  process.exit(2)
}

function readSequences(path: string): Exchange[][] {
  const sequences = new Map<string, Exchange[]>()
  for (const text of gunzipSync(readFileSync(path)).toString().split('\n').filter(Boolean)) {
    const line = RequestBody.from(text)
    const exchange = { ...line.value, request: line.within(line.value.request as JsonObject, ['request']) } as Exchange
    sequences.set(exchange.sequence, [...(sequences.get(exchange.sequence) ?? []), exchange])
  }
  return [...sequences.values()]
}

/** The usage of such a request covers the provider's inner requests too. */
function usesServerTools({ request: { value } }: Exchange): boolean {
  const tools = (value.tools ?? []) as JsonObject[]
  return value.mcp_servers != null || tools.some((tool) => SERVER_TOOL.test(String(tool.type)))
}

const startsCold = ([first]: Exchange[]): boolean => !readUsage(first?.usage).cacheRead

const sameRead = ({ predicted, reported }: Receipt): boolean => !predicted.cacheRead === !reported.cacheRead
const sameWrite = ({ predicted, reported }: Receipt): boolean => !predicted.cacheWrite === !reported.cacheWrite
const agrees = (receipt: Receipt): boolean => sameRead(receipt) && sameWrite(receipt)

function isClose({ predicted, reported, tokens }: Receipt): boolean {
  const read = Math.abs(predicted.cacheRead - (reported.cacheRead ?? 0))
  const write = Math.abs(predicted.cacheWrite - (reported.cacheWrite ?? 0))
  return Math.max(read, write) <= CLOSE * tokens.input
}

for (const [preset, targets] of PROVIDERS) {
  const all = readSequences(join(folder, `${preset}-cache.jsonl.gz`))
  const kept = all.filter((sequence) => startsCold(sequence) && !sequence.some(usesServerTools))
  const meter = await createMeter({ models: { '*': { cache: preset } } })
  const receipts: Receipt[] = []
  for (const sequence of kept) {
    for (const [index, { sequence: tenant, endpoint, request, usage }] of sequence.entries()) {
      // The recordings have no times, so requests are taken to be a second apart.
      receipts.push(await meter.record({ endpoint, body: request, usage, tenant, at: index * 1000, id: `${index}` }))
    }
  }
  await meter.close()

  console.log(`${preset}: ${receipts.length} requests in ${kept.length} of ${all.length} sequences`)
  const report = (name: string, holds: (receipt: Receipt) => boolean, target = 0, among = receipts): void => {
    const count = among.filter(holds).length
    const share = count / among.length
    console.log(
      `  ${name}: ${count} of ${among.length} (${(share * 100).toFixed(1)}%)${target ? `, target ${target * 100}%` : ''}`,
    )
    if (!(share >= target)) process.exitCode = 1
  }
  report('read or no read agrees', sameRead)
  report('write or no write agrees', sameWrite)
  report('both agree', agrees, targets?.agreement)
  report('read and write within 1% of the prompt', isClose, targets?.close)
  const hits = receipts.filter(({ reported }) => reported.cacheRead)
  report('reported hits that were predicted', sameRead, FORESEEN, hits)
  for (const receipt of verbose ? receipts.filter((one) => !agrees(one) || !isClose(one)) : []) {
    const { tenant, id, model, predicted, reported } = receipt
    console.log(
      `  ${tenant} #${id} ${model}: predicted ${JSON.stringify(predicted)}, reported ${JSON.stringify(reported)}`,
    )
  }
}

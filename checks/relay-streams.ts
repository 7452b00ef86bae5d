// Relays recorded Chat Completions streams, cut at arbitrary bytes, through each endpoint's official SDK.
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import fc from 'fast-check'
import { type Answer, answerOf } from '../__test__/relay/support/clients.ts'
import { eventsOf, streamed } from '../__test__/relay/support/engine.ts'
import { createMeter } from '../index.ts'
import { ENDPOINTS } from '../src/prompt/conversation.ts'

const [folder] = process.argv.slice(2)
const files = folder ? readdirSync(folder).filter((name) => name.endsWith('.sse')) : []
if (!folder || files.length === 0) {
  console.error('usage: checks/relay-streams.ts FOLDER  (holds .sse files, each the body of one stream)')
  process.exit(2)
}

/** The plainest reading of a stream, which shares no code with the relay. */
function expectedOf(body: string): Answer {
  const chunks = eventsOf(body)
  const choices = chunks.flatMap((chunk) => chunk.choices)
  const deltas = choices.map((choice) => choice.delta)
  const fragments = deltas.flatMap((delta) => delta.tool_calls ?? [])
  const argumentsAt = (index: number): string =>
    fragments.map((fragment) => (fragment.index === index && fragment.function.arguments) || '').join('')
  const { usage } = chunks.findLast((chunk) => chunk.usage)
  return {
    reasoning: deltas.map((delta) => delta.reasoning_content ?? delta.reasoning).join(''),
    text: deltas.map((delta) => delta.content).join(''),
    calls: fragments
      .filter((fragment) => fragment.id)
      .map(({ id, index, function: { name } }) => ({ id, name, input: JSON.parse(argumentsAt(index)) ?? {} })),
    finish: choices.findLast((choice) => choice.finish_reason).finish_reason,
    usage: { input: usage.prompt_tokens, cacheRead: 0, cacheWrite: 0, output: usage.completion_tokens },
  }
}

const randomSizes = fc.array(fc.integer({ min: 1, max: 700 }), { minLength: 3 })
const cuts = [[1], [Number.MAX_SAFE_INTEGER], ...fc.sample(randomSizes, { seed: 1, numRuns: 18 })]
const meter = await createMeter()
let [runs, wrong] = [0, 0]
for (const file of files) {
  const bytes = readFileSync(join(folder, file))
  const expected = expectedOf(bytes.toString())
  for (const endpoint of ENDPOINTS) {
    for (const [index, sizes] of cuts.entries()) {
      // Every fifth goes to a client that did not ask for a stream.
      const answer = await answerOf(meter, endpoint, index % 5 !== 4, () => streamed(bytes, sizes)).catch(String)
      runs++
      if (isDeepStrictEqual(answer, expected)) continue
      wrong++
      console.log(`${file}, ${endpoint}, pieces of ${sizes}:`, answer, 'but expected', expected)
    }
  }
  const { reasoning, text, calls, finish } = expected
  console.log(
    `${file}: ${reasoning.length} characters of reasoning, ${text.length} of text, ${calls.length} calls, ${finish}`,
  )
}
console.log(`${runs - wrong} of ${runs} runs right (${files.length} streams, 3 endpoints, ${cuts.length} ways to cut)`)
process.exitCode = wrong > 0 ? 1 : 0

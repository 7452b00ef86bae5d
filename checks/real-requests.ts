// Meters real traffic: `checks/real-requests.ts DATA`, where DATA holds conversations/ and recorded/.
import { join } from 'node:path'
import { ENDPOINTS, moveTo } from '../__test__/support/requests.ts'
import { readLines, requestsOf } from '../benchmark/support/corpus.ts'
import { createMeter, type Meter } from '../index.ts'
import { messageOf } from '../src/errors.ts'

const [data] = process.argv.slice(2)
if (!data) throw new Error('Name the folder that holds conversations/ and recorded/.')

/** Each turn goes once to Chat Completions, and once to the next endpoint in rotation. Gives the turns that differ. */
async function moveBetweenEndpoints(
  meter: Meter,
  lines: string[],
): Promise<{ turns: number; differing: number; cached: number }> {
  const tally = { turns: 0, differing: 0, input: 0, read: 0 }
  for (const [number, line] of lines.entries()) {
    for (const [turn, body] of requestsOf(JSON.parse(line)).entries()) {
      const stayed = await meter.record({ endpoint: 'chat', body, tenant: `stays ${number}` })
      const moved = await meter.record({ ...moveTo(ENDPOINTS[(number + turn) % 3], body), tenant: `moves ${number}` })
      tally.turns++
      tally.input += moved.tokens.input
      tally.read += moved.tokens.cacheRead
      if (moved.matchedTokens !== stayed.matchedTokens || moved.promptTokens !== stayed.promptTokens) tally.differing++
    }
  }
  return { ...tally, cached: tally.read / tally.input }
}

const conversations = readLines(join(data, 'conversations'))
for (const blockTokens of [1568, 1]) {
  const meter = await createMeter({ models: { '*': { cache: { blockTokens } } } })
  const { turns, differing, cached } = await moveBetweenEndpoints(meter, conversations)
  console.log(
    `Blocks of ${blockTokens}: ${conversations.length} conversations, ${turns} turns, ${(cached * 100).toFixed(1)}% cached;`,
    `${differing} turns match otherwise when moved between endpoints`,
  )
  if (differing > 0 || cached === 0) process.exitCode = 1
}

const meter = await createMeter()
const varied = readLines(join(data, 'recorded'), 'varied-')
let metered = 0
for (const line of varied) {
  const { sequence, endpoint, request, usage } = JSON.parse(line)
  try {
    await meter.record({ endpoint, body: request, usage, tenant: sequence })
    metered++
  } catch (error) {
    console.log(`${sequence}: ${messageOf(error)}`)
    process.exitCode = 1
  }
}
console.log(`${metered} of ${varied.length} varied requests metered without an error`)

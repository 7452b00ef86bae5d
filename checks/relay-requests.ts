// Sends every turn of real conversations to all three endpoints, and compares the bytes that the engine would get.
import { moveTo } from '../__test__/support/requests.ts'
import { readLines, requestsOf } from '../benchmark/support/corpus.ts'
import { type BodyInput, createMeter, type Endpoint } from '../index.ts'
import { ENDPOINTS } from '../src/prompt/conversation.ts'

const [folder] = process.argv.slice(2)
if (!folder) {
  console.error('usage: checks/relay-requests.ts FOLDER  (holds .jsonl.gz files, one Chat Completions body a line)')
  process.exit(2)
}

const meter = await createMeter()
async function forward(endpoint: Endpoint, body: BodyInput): Promise<Buffer> {
  return Buffer.from((await meter.begin({ endpoint, body, tenant: 'acme' })).engineBody())
}

const lines = readLines(folder)
let [turns, differing, rewritten] = [0, 0, 0]
for (const [number, line] of lines.entries()) {
  let history = ''
  for (const request of requestsOf(JSON.parse(line))) {
    // From a parsed body everything is serialised anew. From bytes, history is copied.
    const plain = await forward('chat', request)
    for (const endpoint of ENDPOINTS) {
      const body = Buffer.from(JSON.stringify({ ...moveTo(endpoint, request).body, max_tokens: undefined }))
      if (plain.equals(await forward(endpoint, body))) continue
      differing++
      console.log(`conversation ${number + 1}, ${request.messages.length} messages: ${endpoint} differs`)
    }
    const messages = JSON.stringify(JSON.parse(plain.toString()).messages)
    if (!messages.startsWith(history)) rewritten++
    history = messages.slice(0, -1)
    turns++
  }
}
console.log(`${lines.length} conversations, ${turns} turns, 3 endpoints: ${differing} engine bodies differ`)
console.log(`${rewritten} turns do not begin with the messages of the turn before`)
process.exitCode = differing + rewritten > 0 ? 1 : 0

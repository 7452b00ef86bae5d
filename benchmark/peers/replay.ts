// Times `meter.record` on conversations, turn by turn from an empty cache: replay.ts TOKENIZER CONVERSATIONS_FILE.
import { readFileSync } from 'node:fs'
import { createMeter } from 'cachemeter'
import { requestsOf, type SampleConversation } from '../support/corpus.ts'
import type { Timings } from './engines.ts'

const [tokenizer, file = ''] = process.argv.slice(2)
const meter = await createMeter({ models: { '*': { tokenizer } } })
const conversations: SampleConversation[] = JSON.parse(readFileSync(file, 'utf8'))
const replay = { seconds: 0, tokens: 0 }
for (const request of conversations.flatMap(requestsOf)) {
  // Parsed anew, as a gateway's would be, so that no string is one that the meter has met.
  const body = JSON.parse(JSON.stringify(request))
  const start = performance.now()
  // With the engine's count, as a gateway has it, no template is rendered; the peers render none either.
  await meter.record({ endpoint: 'chat', body, tenant: 'acme', usage: { prompt_tokens: 1000, completion_tokens: 1 } })
  replay.seconds += (performance.now() - start) / 1000
}
await meter.close()
console.log(JSON.stringify({ replay } satisfies Timings))

// Holds each turn's count and match against transformers, which renders and tokenizes the engine's request.
import { readFileSync } from 'node:fs'
import { loadConversations, requestsOf } from '../benchmark/support/corpus.ts'
import { createMeter } from '../index.ts'
import { askPython, usage } from './tokenizers/reference.ts'

const BLOCK_TOKENS = 16
const CONVERSATION_STEP = 8
const MAX_TURNS = 12

interface Outcome {
  count?: number
  /** The most ids that an earlier turn of its conversation has in common with it. */
  shared?: number
  error?: string
}

const [folder, ...models] = process.argv.slice(2)
if (!folder || models.length === 0)
  usage('checks/rendered-prefixes.ts CONVERSATION_FOLDER MODEL_FOLDER[=TEMPLATE.jinja]...')

const all = loadConversations({ folder, quick: false })
const reasons = (conversation: object): boolean => JSON.stringify(conversation).includes('"reasoning_content":"')
const taken = [...all.filter((_, index) => index % CONVERSATION_STEP === 0), ...all.filter(reasons).slice(1, 6)]
console.log(
  `${taken.length} conversations, ${taken.filter(({ tools }) => tools).length} with tools, ${taken.filter(reasons).length} with reasoning`,
)

for (const model of models) {
  const [tokenizer, chatTemplate] = model.split('=')
  const meter = await createMeter({
    models: { '*': { tokenizer, chatTemplate, cache: { blockTokens: BLOCK_TOKENS } } },
  })
  const ours: string[] = []
  const conversations: object[][] = []
  for (const [number, conversation] of taken.entries()) {
    const requests: object[] = []
    for (const body of requestsOf(conversation).slice(0, MAX_TURNS)) {
      const call = await meter.begin({ endpoint: 'chat', body: JSON.stringify(body), tenant: `${number}` })
      requests.push(call.engineRequest({ cacheSalt: true }))
      const { estimated, matchedTokens, promptTokens } = await call.settle()
      ours.push(estimated ? 'refused' : `${matchedTokens} of ${promptTokens}`)
    }
    conversations.push(requests)
  }
  await meter.close()

  const template = chatTemplate && readFileSync(chatTemplate, 'utf8')
  const tally = { equal: 0, different: 0, 'refused by both': 0 }
  for (const [turn, { count, shared = 0, error }] of askPython<Outcome>({
    kind: 'prefixes',
    tokenizer,
    template,
    conversations,
  }).entries()) {
    const theirs = error ? 'refused' : `${shared - (shared % BLOCK_TOKENS)} of ${count}`
    if (ours[turn] === theirs) tally[error ? 'refused by both' : 'equal']++
    else if (tally.different++ < 3) console.log(`  turn ${turn}: ${ours[turn]} should be ${error ?? theirs}`)
  }
  console.log(`${model}: ${JSON.stringify(tally)}`)
  if (tally.different > 0 || tally.equal === 0) process.exitCode = 1
}

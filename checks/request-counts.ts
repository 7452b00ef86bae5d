// Holds `meter.countTokens` against transformers' `apply_chat_template` on real conversations, tools included.
import { readFileSync } from 'node:fs'
import { loadConversations, requestsOf } from '../benchmark/support/corpus.ts'
import { createMeter } from '../index.ts'
import { messageOf } from '../src/errors.ts'
import { askPython, usage } from './tokenizers/reference.ts'

const CONVERSATION_STEP = 3

interface Outcome {
  count?: number
  error?: string
}

const [folder, ...models] = process.argv.slice(2)
if (!folder || models.length === 0)
  usage('checks/request-counts.ts CONVERSATION_FOLDER MODEL_FOLDER[=TEMPLATE.jinja]...')

// The first, a middle and the last request of each conversation taken.
const requests = loadConversations({ folder, quick: false })
  .filter((_, index) => index % CONVERSATION_STEP === 0)
  .map(requestsOf)
  .flatMap((turns) => [0, turns.length >> 1, turns.length - 1].flatMap((turn) => turns[turn] ?? []))
console.log(`${requests.length} requests, ${requests.filter((request) => request.tools).length} with tools`)

for (const model of models) {
  const [tokenizer, chatTemplate] = model.split('=')
  const template = chatTemplate && readFileSync(chatTemplate, 'utf8')
  const expected = askPython<Outcome>({ kind: 'counts', tokenizer, template, requests })
  const meter = await createMeter({ models: { '*': { tokenizer, chatTemplate } } })
  const tally = { equal: 0, different: 0, 'refused by transformers': 0 }
  for (const [index, body] of requests.entries()) {
    const theirs = expected[index]?.count
    const ours = await meter.countTokens({ endpoint: 'chat', body }).then(({ count }) => count, messageOf)
    if (theirs === undefined) tally['refused by transformers']++
    else if (ours === theirs) tally.equal++
    else if (tally.different++ < 3) console.log(`  request ${index}: ${ours} should be ${theirs}`)
  }
  await meter.close()
  const refusal = expected.find((outcome) => outcome.error)?.error
  console.log(`${model}: ${JSON.stringify(tally)}${refusal ? ` (${refusal.slice(0, 100)})` : ''}`)
  if (tally.different > 0 || tally.equal === 0) process.exitCode = 1
}

// Renders every .jinja file in a folder here and in transformers' Jinja environment, and compares the text.
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { messageOf } from '../src/errors.ts'
import { native } from '../src/native/index.ts'
import { askPython, usage } from './tokenizers/reference.ts'

interface Outcome {
  text?: string
  error?: string
}

const folder = process.argv[2] ?? usage('checks/chat-templates.ts TEMPLATE_FOLDER')
const names = readdirSync(folder).filter((name) => name.endsWith('.jinja'))
if (names.length === 0) usage(`${folder} holds no .jinja file`)

const properties = {
  city: { type: 'string', description: 'A city, such as "Zürich" or 北京\'s <centre>', enum: ['a', 'b'] },
  days: { type: 'integer', minimum: 1, default: 3 },
  limit: { type: ['number', 'null'], description: 'Two\nlines', default: 1e-7, nullable: true },
  tags: { type: 'array', items: { type: 'string' }, description: '' },
  rows: { type: 'array', items: { type: 'object', properties: { id: { type: 'boolean' } }, required: ['id'] } },
  range: { type: 'object', properties: { from: { type: 'string' } }, additionalProperties: false },
  either: { anyOf: [{ type: 'string' }, { type: 'null' }], default: null },
}
const tool = (name: string, parameters: object): object => ({
  type: 'function',
  function: { name, description: `Runs ${name} & reports.`, parameters },
})
const { city, days, tags } = properties
const simpleTools = [tool('weather', { type: 'object', properties: { city, days, tags }, required: ['city'] })]
const tools = [tool('weather', { type: 'object', properties, required: ['city'] }), tool('now', { properties: {} })]
const call = (id: string, values: object): object => ({
  id,
  type: 'function',
  function: { name: 'weather', arguments: values },
})
const values = {
  city: 'Zürich\n\'"\\\u200b',
  days: 3,
  limit: 1e-7,
  tags: ['é', true, null, 1e21],
  range: { from: 0.5 },
}

const system = { role: 'system', content: ' Be brief. \n' }
const user = { role: 'user', content: 'Weather in 北京? <b>&\r\n' }
const answer = { role: 'assistant', content: '<think>\nHm.\n</think>\n\nSunny. ' }
const thought = { role: 'assistant', content: 'Sunny.', reasoning_content: 'Hm.\n', thinking: 'Hm.\n' }
const result = (id: string): object => ({ role: 'tool', tool_call_id: id, name: 'weather', content: '{"c": 21}' })
const oneCall = [{ role: 'assistant', content: '', tool_calls: [call('call00001', values)] }, result('call00001')]
const twoCalls = [
  { ...thought, tool_calls: [call('call00002', {}), call('call00003', { city: 'a' })] },
  result('call00002'),
  result('call00003'),
]
const parts = {
  role: 'user',
  content: [{ type: 'text', text: 'One ' }, { type: 'image' }, { type: 'text', text: 'two' }],
}

const contexts = [
  { messages: [user] },
  { messages: [system, user, answer, user] },
  { messages: [system, user, thought], add_generation_prompt: false },
  { messages: [user, thought, user], enable_thinking: false, thinking: false, reasoning_effort: 'low' },
  { messages: [user, answer, system, user], enable_thinking: true },
  { messages: [system, parts] },
  { messages: [user], tools: [] },
  { messages: [user], tools: simpleTools },
  { messages: [system, user, ...oneCall], tools: simpleTools },
  { messages: [system, user, ...oneCall, answer, user], tools },
  { messages: [user, ...twoCalls], tools },
  { messages: [user, { role: 'assistant', tool_calls: [call('call00001', { days: 1 })] }, result('call00001')], tools },
].map((context) =>
  JSON.stringify({
    tools: null,
    documents: null,
    add_generation_prompt: true,
    bos_token: '<s>',
    eos_token: '</s>',
    ...context,
  }),
)

function render(template: string, context: string): Outcome {
  try {
    return { text: new native.ChatTemplate(template).render(context) }
  } catch (error) {
    return { error: messageOf(error) }
  }
}

function difference(ours: Outcome, theirs: string): string {
  if (ours.text === undefined) return `${ours.error}`
  let at = 0
  while (ours.text[at] === theirs[at]) at++
  return [ours.text, theirs]
    .map((text) => JSON.stringify(text.slice(Math.max(0, at - 30), at + 40)))
    .join(' should be ')
}

const templates = names.map((name) => readFileSync(join(folder, name), 'utf8'))
const expected = askPython<Outcome>({ kind: 'renders', templates, contexts })
const tally = { equal: 0, different: 0, 'refused by both': 0, 'refused only by transformers': 0 }
for (const [index, template] of templates.entries()) {
  const faults = new Set<string>()
  for (const [at, context] of contexts.entries()) {
    const ours = render(template, context)
    const theirs = expected[index * contexts.length + at]?.text
    if (theirs === undefined) tally[ours.text === undefined ? 'refused by both' : 'refused only by transformers']++
    else if (ours.text === theirs) tally.equal++
    else {
      tally.different++
      faults.add(difference(ours, theirs))
    }
  }
  for (const fault of faults) console.log(`${names[index]}: ${fault}`)
}
console.log(`${templates.length} templates, ${contexts.length} conversations each:`, tally)
if (tally.different > 0 || tally.equal === 0) process.exitCode = 1

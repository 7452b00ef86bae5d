// Writes a Chat Completions body as the other endpoints' clients would. It shares no code with the readers.

const DATA_URL = /^data:([^;]+);base64,(.*)$/s

const isSystem = (message) => message.role === 'system' || message.role === 'developer'
const blocksOf = (content) => (typeof content === 'string' ? [{ type: 'text', text: content }] : (content ?? []))

function splitSystem(messages) {
  const opening = messages.findIndex((message) => !isSystem(message))
  return opening < 0 ? [messages, []] : [messages.slice(0, opening), messages.slice(opening)]
}

function responsesBlock(block, role) {
  if (block.type === 'image_url') return { type: 'input_image', image_url: block.image_url.url, detail: 'auto' }
  return { type: role === 'assistant' ? 'output_text' : 'input_text', text: block.text }
}

function responsesItems(message) {
  const { role, content, reasoning_content: reasoning, tool_calls: calls = [] } = message
  const blocks = blocksOf(content).map((block) => responsesBlock(block, role))
  if (role === 'tool') {
    const output = typeof content === 'string' ? content : blocks
    return [{ type: 'function_call_output', call_id: message.tool_call_id, output }]
  }
  return [
    ...(reasoning ? [{ type: 'reasoning', summary: [], content: [{ type: 'reasoning_text', text: reasoning }] }] : []),
    ...(content || (!reasoning && !calls?.length) ? [{ type: 'message', role, content: blocks }] : []),
    ...(calls ?? []).map((call) => ({ type: 'function_call', call_id: call.id, ...call.function })),
  ]
}

export function toResponses({ model, tools, messages }) {
  const instructed = isSystem(messages[0]) && typeof messages[0].content === 'string'
  return {
    model,
    ...(instructed && { instructions: messages[0].content }),
    ...(tools && { tools: tools.map((tool) => ({ type: 'function', ...tool.function })) }),
    input: messages.slice(instructed ? 1 : 0).flatMap(responsesItems),
  }
}

function messagesBlock(block) {
  if (block.type !== 'image_url') return block
  const { url } = block.image_url
  const [, media_type, data] = DATA_URL.exec(url) ?? []
  return { type: 'image', source: data ? { type: 'base64', media_type, data } : { type: 'url', url } }
}

function messagesBlocks({ role, content, reasoning_content: thinking, tool_calls: calls, tool_call_id }) {
  const blocks = blocksOf(content)
    .filter((block) => block.text !== '')
    .map(messagesBlock)
  if (role === 'tool') return [{ type: 'tool_result', tool_use_id: tool_call_id, content: blocks }]
  return [
    ...(thinking ? [{ type: 'thinking', thinking, signature: 'signed' }] : []),
    ...blocks,
    ...(calls ?? []).map(({ id, function: called }) => ({
      type: 'tool_use',
      id,
      name: called.name,
      input: JSON.parse(called.arguments),
    })),
  ]
}

export function toMessages({ model, tools, messages }) {
  const [system, rest] = splitSystem(messages)
  const turns = []
  rest.forEach((message, index) => {
    const role = message.role === 'tool' ? 'user' : isSystem(message) ? 'system' : message.role
    // Results, and the user's words right after them, share one turn.
    if (role === 'user' && rest[index - 1]?.role === 'tool') turns.at(-1).content.push(...messagesBlocks(message))
    else turns.push({ role, content: messagesBlocks(message) })
  })
  const define = ({ function: { parameters, ...named } }) => ({ ...named, input_schema: parameters })
  return {
    model,
    max_tokens: 1024,
    ...(system.length > 0 && { system: system.flatMap(messagesBlocks) }),
    ...(tools && { tools: tools.map(define) }),
    messages: turns,
  }
}

export const ENDPOINTS = ['chat', 'responses', 'messages'] as const

/** `{ endpoint, body }` for a Chat Completions body moved to any endpoint. */
export function moveTo(endpoint, chat) {
  return {
    endpoint,
    body: endpoint === 'chat' ? chat : endpoint === 'responses' ? toResponses(chat) : toMessages(chat),
  }
}

/** Text of about `tokens` tokens, different for each `topic`. */
export function handbook(tokens, topic = 'travel') {
  const rules = Array.from(
    { length: Math.ceil(tokens / 12) },
    (_, n) => `Rule ${n}: ask before any ${topic} costs are paid.`,
  )
  return rules.join('\n')
}

/** A Chat Completions body with a system prompt and one question. */
export function ask(system, question, model = 'model') {
  return {
    model,
    messages: [
      { role: 'system', content: system },
      { role: 'user', content: question },
    ],
  }
}

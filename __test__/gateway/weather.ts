export const WEATHER_SCHEMA = { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] } as const
export const WEATHER_ANSWER = 'Paris: sunny; Oslo: sunny'

/** An engine's script that calls a tool twice at once, then answers from the results. Without tools it just answers. */
export function weatherScript({ body }) {
  if (!body.tools) return { content: 'Ask your manager first.' }
  const results = body.messages.filter((message) => message.role === 'tool')
  const calls = body.messages.flatMap((message) => message.tool_calls ?? [])
  const cityOf = (id) => JSON.parse(calls.find((call) => call.id === id).function.arguments).city
  if (results.length > 0) return { content: results.map((r) => `${cityOf(r.tool_call_id)}: ${r.content}`).join('; ') }
  const { name } = body.tools.at(-1).function
  const toolCalls = ['Paris', 'Oslo'].map((city) => ({ id: `call_${city}`, name, arguments: JSON.stringify({ city }) }))
  return { reasoning: 'Two cities, so two calls.', toolCalls }
}

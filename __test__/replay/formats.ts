// The same calls, as each program would log them. A call is { id, at, request, fresh, read, written, output }, where the
// request is a Chat Completions body.
const iso = (at) => new Date(at).toISOString()
const inputOf = ({ fresh, read, written }) => fresh + read + written
const attribute = ([key, value]) => ({
  key,
  value: typeof value === 'number' ? { intValue: String(value) } : { stringValue: value },
})

const chatUsage = (call) => ({
  prompt_tokens: inputOf(call),
  completion_tokens: call.output,
  prompt_tokens_details: { cached_tokens: call.read, cache_write_tokens: call.written },
})

function span(call, prompt) {
  const attributes = {
    'gen_ai.request.model': call.request.model,
    'gen_ai.usage.input_tokens': inputOf(call),
    'gen_ai.usage.output_tokens': call.output,
    'gen_ai.usage.cache_read.input_tokens': call.read,
    'gen_ai.usage.cache_creation.input_tokens': call.written,
  }
  const own = {
    traceId: 't',
    spanId: call.id,
    startTimeUnixNano: `${call.at}000000`,
    attributes: Object.entries({ ...attributes, ...prompt }).map(attribute),
  }
  const parent = {
    ...own,
    spanId: `agent ${call.id}`,
    attributes: Object.entries({ ...attributes, 'gen_ai.operation.name': 'invoke_agent' }).map(attribute),
  }
  return [{ resourceSpans: [{ scopeSpans: [{ spans: [parent, own] }] }] }]
}

/** Each gives the records of one call. */
export const WITH_PROMPT = {
  own: (call) => [{ id: call.id, time: iso(call.at), request: call.request, usage: chatUsage(call) }],
  litellm: (call) => [
    {
      id: call.id,
      call_type: 'acompletion',
      startTime: call.at / 1000,
      model: call.request.model,
      messages: call.request.messages,
      model_parameters: {},
      response: { usage: chatUsage(call) },
    },
    {
      id: `own hit ${call.id}`,
      call_type: 'acompletion',
      startTime: call.at / 1000,
      model: call.request.model,
      cache_hit: true,
      prompt_tokens: 5,
    },
  ],
  spend: (call) => [
    {
      request_id: call.id,
      call_type: 'acompletion',
      startTime: iso(call.at).replace('T', ' ').slice(0, -1),
      model: call.request.model,
      messages: '{}',
      proxy_server_request: JSON.stringify(call.request),
      metadata: JSON.stringify({ usage_object: chatUsage(call) }),
    },
  ],
  langfuse: (call) => [
    { id: `span ${call.id}`, traceId: 't', type: 'SPAN' },
    {
      ...{
        id: call.id,
        traceId: 't',
        type: 'GENERATION',
        startTime: iso(call.at),
        model: call.request.model,
        input: JSON.stringify(call.request.messages),
      },
      usageDetails: {
        input: call.fresh,
        input_cached_tokens: call.read,
        input_cache_creation: call.written,
        output: call.output,
        total: inputOf(call) + call.output,
      },
    },
  ],
  oldSpans: (call) =>
    span(
      call,
      Object.fromEntries(
        call.request.messages.flatMap(({ role, content }, at) => [
          [`gen_ai.prompt.${at}.role`, role],
          [`gen_ai.prompt.${at}.content`, content],
        ]),
      ),
    ),
  newSpans: (call) =>
    span(call, {
      'gen_ai.input.messages': JSON.stringify(
        call.request.messages.map(({ role, content }) => ({ role, parts: [{ type: 'text', content }] })),
      ),
    }),
  har: (call) => {
    const request = {
      method: 'POST',
      url: 'https://api.openai.com/v1/chat/completions',
      postData: { text: JSON.stringify(call.request) },
    }
    const text = btoa(
      `data: ${JSON.stringify({ id: call.id, choices: [], usage: chatUsage(call) })}\n\ndata: [DONE]\n\n`,
    )
    const entry = {
      startedDateTime: iso(call.at),
      request,
      response: { status: 200, content: { text, encoding: 'base64' } },
    }
    return [{ log: { entries: [entry, { ...entry, response: { status: 429 } }] } }]
  },
  bedrock: (call) => [
    {
      schemaType: 'ModelInvocationLog',
      timestamp: iso(call.at),
      requestId: call.id,
      modelId: call.request.model,
      input: { inputBodyJson: { messages: call.request.messages } },
      output: { outputBodyJson: { usage: chatUsage(call) } },
    },
  ],
}

export const WITHOUT_PROMPT = {
  claudeCode: ({ id, at, request, fresh, read, written, output }) => {
    const usage = { input_tokens: fresh, cache_read_input_tokens: read, cache_creation_input_tokens: written }
    const line = (after, output_tokens) => ({
      type: 'assistant',
      sessionId: 's',
      requestId: id,
      timestamp: iso(at + after),
      message: { id, model: request.model, usage: { ...usage, output_tokens } },
    })
    return [{ type: 'user', sessionId: 's', message: { role: 'user', content: 'Go.' } }, line(0, 1), line(900, output)]
  },
  codex: (call) => {
    const usage = {
      input_tokens: inputOf(call),
      cached_input_tokens: call.read,
      cache_write_input_tokens: call.written,
      output_tokens: call.output,
    }
    const info = { last_token_usage: usage, total_token_usage: { ...usage, input_tokens: call.at } }
    const event = (after) => ({
      timestamp: iso(call.at + after),
      type: 'event_msg',
      payload: { type: 'token_count', info },
    })
    return [
      { timestamp: iso(call.at), type: 'turn_context', payload: { model: call.request.model } },
      event(0),
      event(900),
    ]
  },
  own: (call) => [{ id: call.id, time: iso(call.at), model: call.request.model, session: 's', usage: chatUsage(call) }],
}

import OpenAI from 'openai'
import { sendJson } from '../support/engine.ts'

export const SMALL_BLOCKS = { cache: { blockTokens: 16 } }
export const IMAGE = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'AAAA' } }
export const PDF = { type: 'document', source: { type: 'base64', media_type: 'application/pdf', data: 'JVBERi0=' } }

export const user = (content) => ({ role: 'user', content })
export const messagesBody = (messages, fields = {}) => ({ model: 'model', max_tokens: 900, messages, ...fields })

/** A call of one tool and its result, on Messages. */
export const toolTurn = (id, name, content) => [
  { role: 'assistant', content: [{ type: 'tool_use', id, name, input: {} }] },
  user([{ type: 'tool_result', tool_use_id: id, content }]),
]

export const toolNames = (request) => request.tools?.map((tool) => tool.function.name)
export const refuse = (response, message) => sendJson(response, 400, { error: { message, code: 400 } })
export const openAiFor = ({ url, key }) => new OpenAI({ baseURL: `${url}/v1`, apiKey: key, maxRetries: 0 })

/** The routes by which each engine makes itself known. */
export const POSES = {
  vllm: {
    '/v1/models': () => ({ data: [{ id: 'model', owned_by: 'vllm', max_model_len: 40_960 }] }),
    '/version': () => ({ version: '0.32.0' }),
  },
  llama: { '/props': () => ({ default_generation_settings: { n_ctx: 8192 }, modalities: { vision: false } }) },
  ollama: {
    '/api/version': () => ({ version: '0.24.0' }),
    '/api/show': () => ({
      capabilities: ['completion'],
      model_info: { 'general.architecture': 'llama', 'llama.context_length': 8192 },
    }),
    '/api/ps': () => ({ models: [{ name: 'model:latest', context_length: 2048 }] }),
  },
}

import { RequestBody } from '../prompt/body.ts'
import { type Conversation, ENDPOINTS, type Endpoint, type SummarySeal } from '../prompt/conversation.ts'
import { invalid } from '../prompt/path.ts'
import { readChat } from './chat/read.ts'
import { readMessages } from './messages/read.ts'
import type { AlreadyRead } from './reader.ts'
import { readResponses } from './responses/read.ts'

/** The key of the list that grows from turn to turn. */
export const LIST_KEYS: Readonly<Record<Endpoint, string>> = {
  chat: 'messages',
  responses: 'input',
  messages: 'messages',
}

/** Reads a request to any endpoint, or throws a `CachemeterError` that names the field at fault. */
export function readRequest(endpoint: unknown, body: unknown, known?: AlreadyRead, seal?: SummarySeal): Conversation {
  if (endpoint === 'chat') return readChat(RequestBody.from(body), known)
  if (endpoint === 'responses') return readResponses(RequestBody.from(body), known, seal)
  if (endpoint === 'messages') return readMessages(RequestBody.from(body), known)
  throw invalid(['endpoint'], `must be one of ${ENDPOINTS.join(', ')}`)
}

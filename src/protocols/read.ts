import { RequestBody } from '../json/body.ts'
import { invalid } from '../json/path.ts'
import { type Conversation, ENDPOINTS, type Endpoint } from '../prompt/conversation.ts'
import { readChat } from './chat/read.ts'
import { readMessages } from './messages/read.ts'
import type { ReadOptions } from './reader.ts'
import { readResponses } from './responses/read.ts'

/** The key of the list that grows from turn to turn. */
export const LIST_KEYS: Readonly<Record<Endpoint, string>> = {
  chat: 'messages',
  responses: 'input',
  messages: 'messages',
}

/** Reads a request to any endpoint, or throws a `CachemeterError` that names the field at fault. */
export function readRequest(endpoint: unknown, body: unknown, options: ReadOptions = {}): Conversation {
  if (endpoint === 'chat') return readChat(RequestBody.from(body), options)
  if (endpoint === 'responses') return readResponses(RequestBody.from(body), options)
  if (endpoint === 'messages') return readMessages(RequestBody.from(body), options)
  throw invalid(['endpoint'], `must be one of ${ENDPOINTS.join(', ')}`)
}

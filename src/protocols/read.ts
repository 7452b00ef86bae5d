import { RequestBody } from '../prompt/body.ts'
import { type Conversation, ENDPOINTS } from '../prompt/conversation.ts'
import { invalid } from '../prompt/path.ts'
import type { Recollection } from '../prompt/recollection.ts'
import { readChat } from './chat/read.ts'
import { readMessages } from './messages/read.ts'
import { readResponses } from './responses/read.ts'

/** Reads a request to any endpoint, or throws a `CachemeterError` that names the field at fault. */
export function readRequest(endpoint: unknown, body: unknown, recollection?: Recollection): Conversation {
  if (endpoint === 'chat') return readChat(RequestBody.from(body, recollection), recollection)
  if (endpoint === 'responses') return readResponses(RequestBody.from(body, recollection), recollection)
  if (endpoint === 'messages') return readMessages(RequestBody.from(body, recollection), recollection)
  throw invalid(['endpoint'], `must be one of ${ENDPOINTS.join(', ')}`)
}

import type { Endpoint } from '../../prompt/conversation.ts'
import type { TokenCounts } from '../../prompt/counts.ts'
import { type ChatUsage, chatUsage } from '../chat/usage.ts'
import { type MessagesUsage, messagesUsage } from '../messages/usage.ts'
import { type ResponsesUsage, responsesUsage } from '../responses/usage.ts'

export { NOTHING_REPORTED, readUsage } from './read.ts'

export interface UsageByEndpoint {
  chat: ChatUsage
  responses: ResponsesUsage
  messages: MessagesUsage
}

/** Usage in an endpoint's own shape. */
export type Usage<E extends Endpoint = Endpoint> = UsageByEndpoint[E]

const WRITERS: { [E in Endpoint]: (tokens: TokenCounts) => Usage<E> } = {
  chat: chatUsage,
  responses: responsesUsage,
  messages: messagesUsage,
}

export function writeUsage<E extends Endpoint>(endpoint: E, tokens: TokenCounts): Usage<E> {
  return WRITERS[endpoint](tokens)
}

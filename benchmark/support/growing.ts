import type { SampleConversation } from './corpus.ts'

export type Message = SampleConversation['messages'][number]

const sizeOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value))

/** Each assistant's message with what answered it, from all conversations, none of them twice. */
export function exchangesOf(conversations: readonly SampleConversation[]): Message[][] {
  const exchanges = new Map<string, Message[]>()
  for (const { messages } of conversations) {
    const starts = messages.flatMap(({ role }, index) => (role === 'assistant' ? [index] : []))
    for (const [turn, start] of starts.entries()) {
      const exchange = messages.slice(start, starts[turn + 1])
      if (exchange.length > 1) exchanges.set(JSON.stringify(exchange), exchange)
    }
  }
  return [...exchanges.values()]
}

/** A request of about `bytes` that no other `index` gives: a conversation's head, then exchanges of any. */
export function historyOf(
  conversations: readonly SampleConversation[],
  exchanges: readonly Message[][],
  index: number,
  bytes: number,
): SampleConversation {
  const source = conversations[index % conversations.length] as SampleConversation
  const fits = (value: unknown): boolean => value !== undefined && sizeOf(value) < bytes / 4
  const system = source.messages.slice(0, 1).filter((message) => message.role === 'system' && fits(message))
  const messages: Message[] = [...system, { role: 'user', content: `This is conversation ${index}.` }]
  const request = { model: 'model', ...(fits(source.tools) && { tools: source.tools }), messages } as SampleConversation
  let room = bytes - sizeOf(request)
  for (let tried = 0; room > bytes / 20 && tried < 4 * exchanges.length; tried++) {
    const exchange = exchanges[(index * 97 + tried) % exchanges.length] as Message[]
    if (sizeOf(exchange) > room) continue
    messages.push(...exchange)
    room -= sizeOf(exchange)
  }
  return request
}

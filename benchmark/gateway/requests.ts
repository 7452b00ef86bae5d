import { type SampleConversation, SampleText } from '../support/corpus.ts'
import { MODEL } from './engine.ts'

/** The bytes of a request up to its last turn, which is new in every request. */
export type Opening = Buffer

type Message = SampleConversation['messages'][number]

const QUESTION_BYTES = 200
const text = new SampleText(7)
const QUESTIONS = Array.from({ length: 4096 }, () =>
  JSON.stringify(text.text(2 * QUESTION_BYTES)).replace(/[^ a-z.,]/gi, ''),
)
const sizeOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value))
let asked = 0

/** A last turn that no request has had, and the end of the body. */
export function newQuestion(): string {
  asked++
  return `${`${asked}: ${QUESTIONS[asked % QUESTIONS.length]}`.slice(0, QUESTION_BYTES)}"}]}`
}

/** `count` different conversations that each make a request of about `bytes`. */
export function openings(
  conversations: readonly SampleConversation[],
  count: number,
  bytes: number,
  stream = false,
): Opening[] {
  return Array.from({ length: count }, (_, index) => {
    const from = (offset: number): SampleConversation =>
      conversations[(index + offset) % conversations.length] as SampleConversation
    const tools = sizeOf(from(0).tools ?? []) < bytes / 2 ? from(0).tools : undefined
    const messages: Message[] = [{ role: 'system', content: `This is conversation ${index}.` }]
    let room = bytes - QUESTION_BYTES - sizeOf({ model: MODEL, stream, tools, messages })
    for (let offset = 0; room > 0; offset++) {
      for (const message of from(offset).messages) {
        if (room <= 0 || (offset > 0 && message.role === 'system')) continue
        messages.push(
          sizeOf(message) > room
            ? { ...message, content: String(message.content).slice(0, room).toWellFormed() }
            : message,
        )
        room -= sizeOf(message) + 1
      }
    }
    const json = JSON.stringify({ model: MODEL, stream, tools, messages: [...messages, { role: 'user', content: '' }] })
    return Buffer.from(json.slice(0, -'"}]}'.length))
  })
}

import type { JsonObject } from '../../json/values.ts'

/** A Chat Completions body. */
export interface SampleConversation extends JsonObject {
  model: string
  tools?: JsonObject[]
  messages: JsonObject[]
}

const COMMON_WORDS = (
  'the of and to a in is that for it with as on be this not are or by from at an if you we can will should when file ' +
  'test error value return function order change line call check first after before request result method class ' +
  'number name type list string code case user data time then each must only also between because without another'
).split(' ')
const SYLLABLES = 'con ter re in de pro ment tion al er ing ver com per sta ma li ca ti or en ex sub un able'.split(' ')
const RARE_WORDS = 30_000

/** Seeded text with the shape of an agent's log: prose, code and numbers, in which no passage repeats. */
export class SampleText {
  #state: number

  constructor(seed: number) {
    this.#state = seed + 1
  }

  /** From 0 up to `bound`. */
  below(bound: number): number {
    this.#state = (Math.imul(this.#state, 1_664_525) + 1_013_904_223) >>> 0
    return Math.floor((this.#state / 2 ** 32) * bound)
  }

  /** Frequencies fall off as they do in real text, which decides how often a tokenizer meets a word again. */
  word(): string {
    let rank = Math.floor(RARE_WORDS ** (this.below(1_000_000) / 1_000_000) / 2)
    if (rank < COMMON_WORDS.length) return COMMON_WORDS[rank] as string
    let word = ''
    for (; rank > 0; rank = Math.floor(rank / SYLLABLES.length)) word += SYLLABLES[rank % SYLLABLES.length]
    return word
  }

  text(length: number): string {
    const lines: string[] = []
    for (let written = 0; written < length; written += (lines.at(-1) as string).length + 1) {
      const words = Array.from({ length: 4 + this.below(12) }, () => this.word())
      const [name, method, argument] = words
      lines.push(
        this.below(3) ? `${words.join(' ')}.` : `    ${name} = self.${method}("${argument}", ${this.below(1e5)})`,
      )
    }
    return lines.join('\n')
  }
}

/** Conversations of an agent with tools, which share a system prompt. */
export function sampleConversations(count: number, turns: number, seed = 0): SampleConversation[] {
  const sample = new SampleText(seed)
  const system = { role: 'system', content: sample.text(6000) }
  const tools = Array.from({ length: 6 }, (_, index) => {
    const properties = { query: { type: 'string', description: sample.text(60) }, limit: { type: 'integer' } }
    const parameters = { type: 'object', properties, required: ['query'] }
    return { type: 'function', function: { name: `tool_${index}`, description: sample.text(150), parameters } }
  })
  const turn = (): JsonObject[] => {
    const id = `call_${sample.below(1e9)}`
    const called = { name: `tool_${sample.below(tools.length)}`, arguments: JSON.stringify({ query: sample.text(30) }) }
    return [
      { role: 'assistant', content: sample.text(300), tool_calls: [{ id, type: 'function', function: called }] },
      { role: 'tool', tool_call_id: id, content: sample.text(200 + sample.below(4000)) },
    ]
  }
  return Array.from({ length: count }, () => ({
    model: 'sample',
    tools,
    messages: [system, { role: 'user', content: sample.text(1500) }, ...Array.from({ length: turns }, turn).flat()],
  }))
}

/** The requests that led to a conversation: its messages up to each assistant turn. */
export function requestsOf(conversation: SampleConversation): SampleConversation[] {
  const { messages } = conversation
  return messages.flatMap((message, index) =>
    message.role === 'assistant' && index > 0 ? [{ ...conversation, messages: messages.slice(0, index) }] : [],
  )
}

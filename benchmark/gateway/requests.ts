import { type SampleConversation, SampleText } from '../support/corpus.ts'
import { exchangesOf, historyOf } from '../support/growing.ts'
import { MODEL } from './engine.ts'

const TEXT_BYTES = 120
/** After this many turns a conversation goes back to its opening, as a fork does, and so keeps its size. */
const TURNS = 8
const TURN_BYTES = 2 * (TEXT_BYTES + 40)
const CLOSING = Buffer.from(']}')
const sample = new SampleText(7)
const TEXTS = Array.from({ length: 4096 }, () => sample.text(TEXT_BYTES).slice(0, TEXT_BYTES))
const START = Date.UTC(2026, 0)
let asked = 0

/** A conversation that gains a short exchange, which no request has had, on every turn. */
export class Growing {
  readonly #opening: Buffer
  /** Where a time stands that changes on every turn, or 0. */
  readonly #timeAt: number
  #added = ''
  #turns = 0

  constructor(json: string, timeAt = 0) {
    this.#timeAt = timeAt
    this.#opening = Buffer.from(json).subarray(0, -CLOSING.length)
  }

  /** Another conversation of the same size. */
  renamed(name: number): Growing {
    return new Growing(`${this.#opening}${CLOSING}`.replace('"content":"', `"content":"${name} `))
  }

  /** The same conversation with the time at the top of its system prompt, so that every turn misses. */
  timed(): Growing {
    const json = `${this.#opening}${CLOSING}`.replace('"content":"', '"content":"Now: \\n')
    return new Growing(json, Buffer.from(json).indexOf('Now: ') + 'Now: '.length)
  }

  /** The next request's body, in pieces. */
  next(): Buffer[] {
    if (this.#turns++ % TURNS === 0) this.#added = ''
    for (const role of ['assistant', 'user']) {
      asked++
      this.#added += `,${JSON.stringify({ role, content: `${asked}: ${TEXTS[asked % TEXTS.length]}` })}`
    }
    const time = this.#timeAt && Buffer.from(new Date(START + asked * 1000).toISOString())
    const opening = time
      ? [this.#opening.subarray(0, this.#timeAt), time, this.#opening.subarray(this.#timeAt)]
      : [this.#opening]
    return [...opening, Buffer.from(this.#added), CLOSING]
  }
}

/** `count` different conversations whose requests average about `bytes`. */
export function growing(
  conversations: readonly SampleConversation[],
  count: number,
  bytes: number,
  stream = false,
): Growing[] {
  const exchanges = exchangesOf(conversations)
  return Array.from({ length: count }, (_, index) => {
    const { tools, messages } = historyOf(conversations, exchanges, index, bytes - (TURNS * TURN_BYTES) / 2)
    // vllm-router refuses a tool without parameters.
    const complete = tools?.filter((tool) => JSON.stringify(tool).includes('"parameters"'))
    return new Growing(JSON.stringify({ model: MODEL, stream, tools: complete, messages }))
  })
}

import { type SampleConversation, SampleText } from '../support/corpus.ts'
import { exchangesOf, historyOf } from '../support/growing.ts'
import { MODEL } from './engine.ts'

const TEXT_BYTES = 120
/** A conversation goes back to its opening when it has grown by this share, so that it keeps its size. */
const GROWTH = 0.25
const CLOSING = Buffer.from(']}')
const sample = new SampleText(7)
const TEXTS = Array.from({ length: 4096 }, () => sample.text(TEXT_BYTES).slice(0, TEXT_BYTES))
let asked = 0

/** A conversation that gains a short exchange, which no request has had, on every turn. */
export class Growing {
  readonly #opening: Buffer
  #added = ''

  constructor(json: string) {
    this.#opening = Buffer.from(json).subarray(0, -CLOSING.length)
  }

  /** Another conversation of the same size. */
  renamed(name: number): Growing {
    return new Growing(`${this.#opening}${CLOSING}`.replace('"content":"', `"content":"${name} `))
  }

  /** The next request's body, in pieces. */
  next(): Buffer[] {
    if (this.#added.length > GROWTH * this.#opening.length) this.#added = ''
    for (const role of ['assistant', 'user']) {
      asked++
      this.#added += `,${JSON.stringify({ role, content: `${asked}: ${TEXTS[asked % TEXTS.length]}` })}`
    }
    return [this.#opening, Buffer.from(this.#added), CLOSING]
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
    const { tools, messages } = historyOf(conversations, exchanges, index, bytes / (1 + GROWTH / 2))
    // vllm-router refuses a tool without parameters.
    const complete = tools?.filter((tool) => JSON.stringify(tool).includes('"parameters"'))
    return new Growing(JSON.stringify({ model: MODEL, stream, tools: complete, messages }))
  })
}

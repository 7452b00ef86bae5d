// Clients that stream real conversations through a front, each bounded in calls or in time.
import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { request } from 'undici'
import { seeded } from '../../__test__/simulation/time.ts'
import { type Front, MODEL } from './fronts.ts'

export interface Message {
  role: string
  content: string
}

export interface CallRecord {
  tenant: string
  ok: boolean
  firstTokenMs: number
  input: number
  cached: number
}

const CALL_TIMEOUT_MS = 45_000

export class Load {
  readonly calls: CallRecord[] = []
  readonly #front: Front
  readonly #model: string
  readonly #random = seeded(1)
  readonly #picks = seeded(2)

  constructor(front: Front, model = MODEL) {
    this.#front = front
    this.#model = model
  }

  /** Each agent sends its requests in turn, with a pause for a tool between. No run finds another's prompts cached. */
  agents(agents: readonly Message[][][], pauseMs: number, output: number): Promise<unknown> {
    const run = async (requests: readonly Message[][]): Promise<void> => {
      const id = randomUUID()
      const pauses = requests.map(() => this.#random.between(pauseMs / 2, 1.5 * pauseMs))
      for (const [turn, [system, task, ...rest]] of requests.entries()) {
        await sleep(pauses[turn])
        await this.#send(
          'main',
          [system, { ...task, content: `${id}\n${task?.content}` }, ...rest] as Message[],
          output,
        )
      }
    }
    return Promise.all(agents.map(run))
  }

  /** Clients that each send new prompts, one after another. */
  coldPrompts(
    text: string,
    shape: { tenant: string; clients: number; chars: number; output: number; pauseMs: number; forMs: number },
  ): Promise<unknown> {
    const { tenant, clients, chars, output, pauseMs, forMs } = shape
    const until = performance.now() + forMs
    const run = async (_: unknown, client: number): Promise<void> => {
      const random = seeded(client + chars)
      for (await sleep(random.between(0, 2 * pauseMs)); performance.now() < until; ) {
        const start = random.between(0, text.length - chars)
        await this.#send(
          tenant,
          [{ role: 'user', content: `${randomUUID()}\n${text.slice(start, start + chars).toWellFormed()}` }],
          output,
        )
        await sleep(random.between(0, 2 * pauseMs))
      }
    }
    return Promise.all(Array.from({ length: clients }, run))
  }

  async #send(tenant: string, messages: Message[], output: number): Promise<void> {
    const { url, keys } = this.#picks.pick(this.#front.targets) as Front['targets'][number]
    const call: CallRecord = { tenant, ok: false, firstTokenMs: Infinity, input: 0, cached: 0 }
    const fields = { model: this.#model, max_tokens: output, stream: true, stream_options: { include_usage: true } }
    const sentAt = performance.now()
    let text = ''
    try {
      const { statusCode, body } = await request(`${url}/v1/chat/completions`, {
        method: 'POST',
        headers: {
          'content-type': 'application/json',
          ...(keys[tenant] && { authorization: `Bearer ${keys[tenant]}` }),
        },
        body: JSON.stringify({ ...fields, messages }),
        signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
      })
      for await (const chunk of body) {
        text = text.slice(-2000) + chunk
        if (call.firstTokenMs === Infinity && text.includes('"delta"')) call.firstTokenMs = performance.now() - sentAt
      }
      const last = (name: string): number =>
        Number([...text.matchAll(new RegExp(`"${name}":(\\d+)`, 'g'))].at(-1)?.[1] ?? 0)
      Object.assign(call, {
        ok: statusCode === 200 && text.includes('[DONE]'),
        input: last('prompt_tokens'),
        cached: last('cached_tokens'),
      })
    } catch (error) {
      text = String(error)
    }
    if (!call.ok && this.calls.every(({ ok }) => ok)) console.error(`The first call to fail got: ${text.slice(-300)}`)
    this.calls.push(call)
    if (!call.ok) await sleep(100)
  }
}

/** For each of `count` agents, `turns` requests of a recorded conversation, from the first that is `fromChars` long. */
export function agentRequests(
  conversations: readonly Message[][],
  count: number,
  turns: number,
  fromChars: number,
): Message[][][] {
  const usable = conversations.flatMap((messages) => {
    const plain = messages.map(({ role, content }) => ({ role, content }))
    const requests = plain.flatMap(({ role }, index) => (role === 'assistant' ? [plain.slice(0, index)] : []))
    const chosen = requests.filter((request) => charsOf(request) >= fromChars).slice(0, turns)
    return chosen.length === turns && charsOf(chosen.at(-1) as Message[]) < 3 * fromChars ? [chosen] : []
  })
  if (usable.length === 0) throw new Error(`No conversation has ${turns} turns from ${fromChars} characters on`)
  return Array.from({ length: count }, (_, index) => usable[index % usable.length] as Message[][])
}

export function charsOf(messages: readonly Message[]): number {
  return messages.reduce((sum, { content }) => sum + content.length, 0)
}

import { isObject, type JsonObject, stringify } from '../json/values.ts'
import { parseJson } from '../protocols/reply.ts'
import type { Answer, EngineClient } from './client.ts'

export interface EngineCount {
  readonly count: number
  readonly tokens: readonly number[]
}

/** Posts to one route, and gives the object that it answers with. */
type Post = (under: 'root' | 'base', path: string, json: string) => Promise<JsonObject | undefined>
type Ask = (under: 'root' | 'base', path: string, json: string) => Promise<Answer>
type Dialect = (post: Post, json: string) => Promise<JsonObject | undefined>

const vllm: Dialect = (post, json) => post('root', '/tokenize', json)
const sglang: Dialect = (post, json) => post('base', '/tokenize', json)
const llamaCpp: Dialect = async (post, json) => {
  const content = (await post('root', '/apply-template', json))?.prompt
  return typeof content === 'string'
    ? vllm(post, stringify({ model: modelIn(json), content, add_special: true }))
    : undefined
}

/** In router mode llama.cpp needs it on every route. Our requests open with it. */
function modelIn(json: string): unknown {
  return parseJson(/^\{"model":("(?:[^"\\]|\\.)*")/.exec(json)?.[1] ?? '')
}

/** An engine that has none of the routes, such as Ollama, is not asked again for this long. */
const ABSENT_MS = 60_000
/** A 500 is left out: llama.cpp gives it for a request that its template refuses. */
const TRY_AGAIN = new Set([408, 429, 502, 503, 504])
const NO_SUCH_ROUTE = new Set([404, 405, 501])

/** Tries the dialects in turn, the one that last answered first. */
class Route {
  readonly #ask: Ask
  #dialects: readonly Dialect[]
  #absentUntil = 0

  constructor(ask: Ask, dialects: readonly Dialect[]) {
    this.#ask = ask
    this.#dialects = dialects
  }

  async count(json: string): Promise<EngineCount | undefined> {
    if (Date.now() < this.#absentUntil) return undefined
    let absent = true
    const post: Post = async (under, path, body) => {
      const { status, value } = await this.#ask(under, path, body)
      absent &&= NO_SUCH_ROUTE.has(status)
      return status === 200 && isObject(value) ? value : undefined
    }
    for (const dialect of this.#dialects) {
      const tokens = (await dialect(post, json))?.tokens
      // llama.cpp answers vLLM's form of the request with no tokens at all.
      if (!Array.isArray(tokens) || tokens.length === 0 || !tokens.every(Number.isInteger)) continue
      this.#dialects = [dialect, ...this.#dialects.filter((other) => other !== dialect)]
      return { count: tokens.length, tokens }
    }
    if (absent) this.#absentUntil = Date.now() + ABSENT_MS
    return undefined
  }
}

/** Asks an engine's own counting routes. Each method gives undefined where the engine gives no count. */
export class EngineCounter {
  /** How many questions met an engine that was busy or out of reach. Asked again, they may be answered. */
  failures = 0
  readonly #requests: Route
  readonly #texts: Route
  readonly #anyClient: () => EngineClient

  constructor(anyClient: () => EngineClient) {
    this.#anyClient = anyClient
    this.#requests = new Route(this.#ask, [vllm, sglang, llamaCpp])
    this.#texts = new Route(this.#ask, [vllm, sglang])
  }

  /** `json` is a Chat Completions request. */
  request(json: string): Promise<EngineCount | undefined> {
    return this.#requests.count(json)
  }

  /** The text that llama.cpp renders for a Chat Completions request. */
  async rendered(json: string): Promise<string | undefined> {
    const { value } = await this.#ask('root', '/apply-template', json)
    return isObject(value) && typeof value.prompt === 'string' ? value.prompt : undefined
  }

  /** llama.cpp reads `content` and `parse_special`, and the others the rest. */
  text(model: string, text: string): Promise<EngineCount | undefined> {
    return this.#texts.count(
      stringify({ model, prompt: text, add_special_tokens: false, content: text, parse_special: false }),
    )
  }

  readonly #ask: Ask = async (under, path, json) => {
    const client = this.#anyClient()
    const answer = await client.ask(client[under] + path, json).catch((error) => {
      this.failures++
      throw error
    })
    if (TRY_AGAIN.has(answer.status)) this.failures++
    return answer
  }
}

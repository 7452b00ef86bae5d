import { isObject, type JsonObject, stringify } from '../prompt/json.ts'
import type { Engine } from './engine.ts'

export interface EngineCount {
  readonly count: number
  readonly tokens: readonly number[]
}

/** Posts to one route, and gives the object that it answers with. */
type Post = (pathFrom: (base: string) => string, json: string) => Promise<JsonObject | undefined>
type Dialect = (post: Post, json: string) => Promise<JsonObject | undefined>

const atRoot = (path: string) => (base: string) => base.replace(/\/v1$/, '') + path
const vllm: Dialect = (post, json) => post(atRoot('/tokenize'), json)
const sglang: Dialect = (post, json) => post((base) => `${base}/tokenize`, json)
const llamaCpp: Dialect = async (post, json) => {
  const content = (await post(atRoot('/apply-template'), json))?.prompt
  return typeof content === 'string' ? vllm(post, stringify({ content, add_special: true })) : undefined
}

/** An engine that has none of the routes, such as Ollama, is not asked again for this long. */
const ABSENT_MS = 60_000
const NO_SUCH_ROUTE = new Set([404, 405, 501])

/** Tries the dialects in turn, the one that last answered first. */
class Route {
  readonly #engine: Engine
  #dialects: readonly Dialect[]
  #absentUntil = 0

  constructor(engine: Engine, dialects: readonly Dialect[]) {
    this.#engine = engine
    this.#dialects = dialects
  }

  async count(json: string): Promise<EngineCount | undefined> {
    if (Date.now() < this.#absentUntil) return undefined
    let absent = true
    const post: Post = async (pathFrom, body) => {
      const { status, value } = await this.#engine.post(pathFrom, body)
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
  readonly #requests: Route
  readonly #texts: Route

  constructor(engine: Engine) {
    this.#requests = new Route(engine, [vllm, sglang, llamaCpp])
    this.#texts = new Route(engine, [vllm, sglang])
  }

  /** `json` is a Chat Completions request. */
  request(json: string): Promise<EngineCount | undefined> {
    return this.#requests.count(json)
  }

  /** llama.cpp reads `content` and `parse_special`, and the others the rest. */
  text(model: string, text: string): Promise<EngineCount | undefined> {
    return this.#texts.count(
      stringify({ model, prompt: text, add_special_tokens: false, content: text, parse_special: false }),
    )
  }
}

import type { Endpoint } from '../prompt/conversation.ts'

/** A request that makes a model work. */
export interface CallRoute {
  /** Its own, or else the one whose shape its receipt's usage takes. */
  readonly endpoint: Endpoint
  /** Set for the routes of Bedrock, Gemini and Vertex, whose bodies may be in any form. */
  readonly native: boolean
  /** Set where the body is not the prompt that the model is given. */
  readonly usageOnly?: boolean
  /** Where the path names it. */
  readonly model?: string | undefined
}

// The Assistants API has messages too, under a thread.
const ENDPOINT_PATH = /(?<!\/threads\/[^/]+)\/(chat\/completions|responses|messages)\/?$/
const BEDROCK_PATH = /\/model\/(.+)\/(?:converse|converse-stream|invoke|invoke-with-response-stream)$/
const GOOGLE_PATH = /\/models\/([^/]+)(?::|%3A)(?:(?:stream)?generateContent|(?:stream)?(rawPredict))$/i
const INTERACTIONS_PATH = /\/v1(?:beta\d*)?\/(?:.*\/)?interactions$/
const COMPACT_PATH = /\/responses\/compact\/?$/
const POLL_PATH = /\/responses\/([^/]+)(\/cancel)?$/

export function callRoute(method: string, { pathname }: URL): CallRoute | undefined {
  if (method.toUpperCase() !== 'POST') return undefined
  const name = ENDPOINT_PATH.exec(pathname)?.[1]
  if (name) return { endpoint: name === 'chat/completions' ? 'chat' : (name as Endpoint), native: false }
  if (COMPACT_PATH.test(pathname)) return { endpoint: 'responses', native: true, usageOnly: true }
  const bedrock = BEDROCK_PATH.exec(pathname)?.[1]
  if (bedrock) return { endpoint: 'messages', native: true, model: decoded(bedrock) }
  const [, google, raw] = GOOGLE_PATH.exec(pathname) ?? []
  if (google && google !== 'count-tokens')
    return { endpoint: raw ? 'messages' : 'chat', native: true, model: decoded(google) }
  return INTERACTIONS_PATH.test(pathname) ? { endpoint: 'chat', native: true } : undefined
}

/** The id of the response that a request reads or cancels. Either may bring a background response's usage. */
export function polledId(method: string, { pathname }: URL): string | undefined {
  const [, id, cancel] = POLL_PATH.exec(pathname) ?? []
  return method.toUpperCase() === (cancel ? 'POST' : 'GET') ? id : undefined
}

function decoded(step: string): string {
  try {
    return decodeURIComponent(step)
  } catch {
    return step
  }
}

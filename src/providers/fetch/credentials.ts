import { createHmac, randomBytes } from 'node:crypto'
import type { RequestBody } from '../../json/body.ts'
import type { Path } from '../../json/path.ts'
import { isObject, type JsonObject, stringify } from '../../json/values.ts'

const REDACTED = '[redacted]'
const SECRET_FIELD =
  /(?:^|[_-])(?:token|secrets?|password|credentials?|headers|auth|authorization|authentication|connection_string)$|(?:api|access|secret|private)[_-]?key$/i
const URL_FIELD = /(?:^|_)(?:url|api_base)$/
const SECRET_HEADER = /auth|key|token|secret/i
/** A shorter key, such as the `ollama` that stands in for one, would match ordinary text. */
const MIN_KEY = 16
/** Keys the digests of URLs, so that nobody can test a guess against one. */
const DIGEST_KEY = randomBytes(32)

/** The credentials that a request's headers carry, without their scheme. */
export function credentialsIn(headers: Iterable<[string, string]>): string[] {
  return [...headers]
    .filter(([name]) => SECRET_HEADER.test(name))
    .map(([, value]) => value.replace(/^\w+ +/, ''))
    .filter((value) => value.length >= MIN_KEY)
}

/** A body's JSON on one line, with its digits as sent, and without credentials: its own, or those that are `known`. */
export function withoutCredentials(body: RequestBody, known: readonly string[]): string {
  const json = redacted(body, body.value, []) ?? body.json(body.value, [])
  return known.reduce((text, secret) => text.replaceAll(stringify(secret).slice(1, -1), REDACTED), json)
}

/** The JSON of a value that held a credential. Undefined for any other, which is then written as it was sent. */
function redacted(body: RequestBody, value: unknown, path: Path): string | undefined {
  if (typeof value !== 'object' || value === null) return undefined
  const list = Array.isArray(value)
  const members: [string | number, unknown][] = list ? [...value.entries()] : Object.entries(value)
  const changes = members.map(([key, member]) => {
    if (typeof key === 'number') return redacted(body, member, [...path, key])
    if (isPromptData(value as JsonObject, key)) return undefined
    return replacement(key, member, path) ?? redacted(body, member, [...path, key])
  })
  if (changes.every((change) => change === undefined)) return undefined
  const written = members.map(([key, member], index) => {
    return `${list ? '' : `${stringify(key)}:`}${changes[index] ?? body.json(member, [...path, key])}`
  })
  return list ? `[${written}]` : `{${written}}`
}

/** Schemas and arguments are what the model reads: a property named `token` in one is no credential of the request. */
function isPromptData(owner: JsonObject, key: string): boolean {
  if (key === 'parameters' || key === 'arguments' || key === 'input') return typeof owner.name === 'string'
  return key.endsWith('schema') || key === 'input_examples' || key === 'chat_template_kwargs'
}

function replacement(key: string, value: unknown, ownerPath: Path): string | undefined {
  if (SECRET_FIELD.test(key) && (typeof value === 'string' || isObject(value) || Array.isArray(value))) {
    return stringify(REDACTED)
  }
  if (typeof value !== 'string' || !URL_FIELD.test(key) || !/^(?:https?|wss?):/i.test(value)) return undefined
  const url = URL.parse(value)
  if (!url) return stringify(REDACTED)
  // Some MCP servers are reached by a secret path, and signed links keep their secret in the query.
  const secretPath = key === 'server_url' || ownerPath[0] === 'mcp_servers'
  if (!secretPath && !url.search && !url.username && !url.password) return undefined
  // The digest keeps different links different, so that the log replays with the same hits.
  const digest = createHmac('sha256', DIGEST_KEY).update(value).digest('hex').slice(0, 16)
  return stringify(`${url.origin}${secretPath ? '/' : url.pathname}?redacted=${digest}`)
}

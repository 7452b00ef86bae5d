import { RequestBody } from '../../json/body.ts'
import { invalidField } from '../../ledger/keys/limits.ts'
import { FetchClient } from '../http/client.ts'
import type { Uploads } from '../http/uploads.ts'

const MAX_BODY_BYTES = 1024 * 1024

/** A misspelt field that was passed over would leave a key without its limit. An empty body has no fields. */
export async function fieldsOf<T>(
  uploads: Uploads,
  request: Request,
  tenant: string,
  known: readonly string[],
): Promise<T> {
  const parse = async (bytes: Buffer) => (bytes.length === 0 ? {} : RequestBody.from(bytes).value)
  const body = await uploads.read(new FetchClient(request), tenant, parse, MAX_BODY_BYTES)
  const unknown = Object.keys(body).find((name) => !known.includes(name))
  if (unknown === undefined) return body as T
  throw invalidField(unknown.slice(0, 100), `is not a field of this route, which takes ${known.join(', ')}`)
}

/** A misspelt or repeated filter that was passed over would give a wrong total. */
export function parametersOf(request: Request, known: readonly string[]): Record<string, string | undefined> {
  const query: Record<string, string> = {}
  for (const [name, value] of new URL(request.url).searchParams) {
    if (!known.includes(name)) {
      throw invalidField(name, `is not a parameter of this route, which takes ${known.join(', ') || 'none'}`)
    }
    if (name in query) throw invalidField(name, 'is given more than once')
    query[name] = value
  }
  return query
}

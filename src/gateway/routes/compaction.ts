import { RequestBody } from '../../json/body.ts'
import { isObject, stringify } from '../../json/values.ts'
import { inSlices } from '../../native/time-slices.ts'
import { TRIGGER } from '../../protocols/responses/compaction.ts'
import type { Calls } from '../calls.ts'
import { inputOf, withInput } from '../history/history.ts'
import { FetchClient } from '../http/client.ts'

/** The newest user messages stay beside the summary, up to this much JSON. */
const MAX_KEPT_CHARACTERS = 16_000

/** A request to `/v1/responses/compact`, as the Responses call that ends in a trigger. */
class CompactingClient extends FetchClient {
  /** The items that the summary does not replace. */
  kept: unknown[] = []

  override async body(...options: Parameters<FetchClient['body']>): Promise<Buffer> {
    const bytes = await super.body(...options)
    const sent = await inSlices(RequestBody.read(bytes))
    const input = inputOf(sent.value)
    const items = input.map((item, index) => sent.json(item, ['input', index]))
    this.kept = keptItems(input)
    const plain = sent.edited({ ...sent.value, stream: false, store: false })
    return withInput(plain, [...items, stringify({ type: TRIGGER })])
  }
}

/** The opening instructions and tools, and the text of the newest user messages. */
function keptItems(input: readonly unknown[]): unknown[] {
  const items = input.filter(isObject)
  const opening = items.findIndex(({ role }) => role !== 'system' && role !== 'developer')
  const asked: unknown[] = []
  let room = MAX_KEPT_CHARACTERS
  for (const { role, content } of items.toReversed()) {
    if (role !== 'user') continue
    const blocks = Array.isArray(content) ? content : [{ type: 'input_text', text: content }]
    const texts = blocks.filter((block) => typeof block?.text === 'string')
    room -= stringify(texts).length
    if (room < 0) break
    if (texts.length > 0) asked.push({ type: 'message', role, content: texts })
  }
  return [...(opening < 0 ? items : items.slice(0, opening)), ...asked.reverse()]
}

/** `POST /v1/responses/compact`. It is limited, routed and billed as any call is. */
export async function compact(calls: Calls, request: Request): Promise<Response> {
  const client = new CompactingClient(request)
  const reply = await calls.respond('responses', client)
  if (reply.status !== 200) return reply
  const { id, created_at, output, usage } = JSON.parse(await reply.text())
  const compacted = { id, object: 'response.compaction', created_at, output: [...client.kept, ...output], usage }
  return new Response(stringify(compacted), { headers: reply.headers })
}

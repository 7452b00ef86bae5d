import { brotliDecompressSync, gunzipSync } from 'node:zlib'
import { CachemeterError } from '../../../errors.ts'
import { MAX_BODY_BYTES } from '../../../json/limits.ts'
import { isObject, type JsonObject } from '../../../json/values.ts'
import { objectsIn } from '../../../protocols/usage/fields.ts'
import { type ReplySummary, ReplyUsageReader } from '../../../providers/fetch/reply-reader.ts'
import { callRoute, polledId } from '../../../providers/routes.ts'
import type { ImportContext } from '../context.ts'
import { type Format, type ImportedCall, objectIn, parsed } from './format.ts'

/** A whole archive, or its entries one a record. */
export const har: Format = {
  title: 'HAR',
  matches: (record) => isEntry(record) || (isObject(record.log) && Array.isArray(record.log.entries)),
  open: (context) => ({ read: (record) => read(record, context) }),
}

const isEntry = (record: JsonObject): boolean => 'startedDateTime' in record && isObject(record.request)

function* read(record: JsonObject, { leftOut }: ImportContext): Generator<ImportedCall | Error> {
  const entries = isEntry(record) ? [record] : objectsIn(objectIn(record.log).entries)
  const pending = new Map<string | undefined, ImportedCall>()
  const polled = new Map<string | undefined, ReplySummary>()
  for (const [index, entry] of entries.entries()) {
    const [request, response] = [objectIn(entry.request), objectIn(entry.response)]
    const url = URL.parse(String(request.url))
    const [route, poll] = url ? [callRoute(String(request.method), url), polledId(String(request.method), url)] : []
    const succeeded = Number(response.status) >= 200 && Number(response.status) < 300
    const reply = succeeded && (route || poll) ? replyOf(response) : undefined
    if (poll && reply?.usage) polled.set(poll, reply)
    if (!url || !route || !reply || reply.failed) {
      leftOut.add(route ? 'failed' : url?.pathname.endsWith('/embeddings') ? 'other_work' : 'no_call')
      continue
    }
    const body = objectIn(objectIn(request.postData).text)
    const model = route.model ?? body.model ?? reply.response.model
    if (model === undefined) {
      // Other services have routes of the same names.
      if (reply.usage) yield new CachemeterError('invalid_request', `entry ${index + 1} names no model`)
      else leftOut.add('no_call')
      continue
    }
    const call = {
      time: entry.startedDateTime,
      model,
      request: route.usageOnly || (body.messages ?? body.input) == null ? undefined : body,
      endpoint: route.native ? undefined : route.endpoint,
      usage: reply.usage,
      response: { ...reply.response, host: url.origin + url.pathname },
      id: `${reply.id ?? `${entry.time} ${JSON.stringify(body).length}`} ${entry.startedDateTime}`,
    }
    if (reply.pending) pending.set(reply.id, call)
    else yield call
  }
  for (const [id, call] of pending) yield { ...call, usage: polled.get(id)?.usage }
}

function replyOf({ content }: JsonObject): ReplySummary {
  const { text = '', encoding, _isBinary: binary } = objectIn(content)
  const coding = encoding === 'base64' ? 'base64' : binary ? 'hex' : 'utf8'
  // Polly.js keeps the chunks of an encoded body as a list.
  const chunks = coding === 'utf8' ? [text] : [parsed(text)].flat()
  const reader = new ReplyUsageReader()
  reader.feed(unzipped(Buffer.concat(chunks.map((chunk) => Buffer.from(String(chunk), coding))), coding !== 'utf8'))
  return reader.finish(true)
}

/** An archive should hold the decoded body, but some hold what came over the wire. */
function unzipped(bytes: Buffer, encoded: boolean): Buffer {
  if (!encoded) return bytes
  try {
    return (bytes[0] === 0x1f ? gunzipSync : brotliDecompressSync)(bytes, { maxOutputLength: MAX_BODY_BYTES })
  } catch {
    return bytes
  }
}

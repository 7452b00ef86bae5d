import { existsSync, readFileSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { MAX_BODY_BYTES } from '../../../json/limits.ts'
import { isObject, type JsonObject } from '../../../json/values.ts'
import { ReplyUsageReader } from '../../../providers/fetch/reply-reader.ts'
import type { ImportContext } from '../context.ts'
import { compressionOf } from '../decompress.ts'
import { type Format, type ImportedCall, objectIn, parsed, skipped } from './format.ts'

const SCHEMA = 'ModelInvocationLog'

/** As they stand in S3, or as the messages of CloudWatch's events. */
export const bedrock: Format = {
  title: 'Bedrock invocation logs',
  matches: (record) =>
    record.schemaType === SCHEMA ||
    eventsIn(record).some(({ message }) => typeof message === 'string' && message.includes(SCHEMA)),
  open: (context, file) => ({
    read: (record) =>
      (record.schemaType === SCHEMA ? [record] : eventsIn(record).map(({ message }) => objectIn(message))).flatMap(
        (log) => callsOf(log, context, file),
      ),
  }),
}

/** In S3, a body of over 100 KB is a file of its own, in a folder beside its record's. */
export function isBodyFile(path: string): boolean {
  return /(?:^|[\\/])data[\\/][^\\/]+_(?:input|output)\.json(?:\.gz)?$/.test(path)
}

/** Undefined for a body that was not downloaded or cannot be read. Its call is then billed from the record's counts. */
function bodyAt(location: unknown, file: string, context: ImportContext): unknown {
  if (typeof location !== 'string') return undefined
  const named = resolve(dirname(file), 'data', location.split(/[\\/]/).at(-1) as string)
  // It may have been unzipped since.
  const path = [named, named.replace(/\.gz$/, '')].find((one) => isBodyFile(one) && existsSync(one))
  if (path === undefined) return undefined
  context.joinedFiles.add(path)
  try {
    if (statSync(path).size > MAX_BODY_BYTES) return undefined
    const bytes = readFileSync(path)
    return (compressionOf(bytes) ? gunzipSync(bytes, { maxOutputLength: MAX_BODY_BYTES }) : bytes).toString().trim()
  } catch {
    return undefined
  }
}

function eventsIn(record: JsonObject): JsonObject[] {
  const events = record.events ?? record.logEvents
  return Array.isArray(events) ? events.filter(isObject) : [record]
}

function callsOf(log: JsonObject, context: ImportContext, file: string): ImportedCall[] {
  const { inputBodyJson, inputBodyS3Path, ...inputCounts } = objectIn(log.input)
  const { outputBodyJson, outputBodyS3Path, outputTokenCount } = objectIn(log.output)
  if (log.schemaType !== SCHEMA) return skipped(context, 'no_call')
  const sent = inputBodyJson ?? bodyAt(inputBodyS3Path, file, context)
  const answer = outputBodyJson ?? bodyAt(outputBodyS3Path, file, context)
  if (log.errorCode != null && !outputTokenCount) return skipped(context, 'failed')
  if (/embed|rerank/.test(String(log.modelId))) return skipped(context, 'other_work')
  // A stream is logged as the list of its events.
  const reader = new ReplyUsageReader()
  reader.feed(Buffer.from(JSON.stringify(parsed(answer) ?? {})))
  const { usage, response } = reader.finish(true)
  const body = objectIn(sent)
  // Converse's own usage lacks the cache counts in some logs.
  const counted = !usage || 'inputTokens' in usage ? { ...inputCounts, outputTokenCount, ...usage } : usage
  return [
    {
      time: log.timestamp,
      model: log.modelId,
      request: Array.isArray(body.messages) ? body : undefined,
      endpoint: 'anthropic_version' in body ? 'messages' : undefined,
      usage: counted,
      response: { ...response, host: 'aws' },
      id: `${log.requestId} ${log.timestamp}`,
    },
  ]
}

import { isObject, type JsonObject } from '../../../json/values.ts'
import { ReplyReader } from '../../../providers/fetch/reply-reader.ts'
import { type Format, type ImportedCall, objectIn, parsed } from './format.ts'

const SCHEMA = 'ModelInvocationLog'

/** As they stand in S3, or as the messages of CloudWatch's events. */
export const bedrock: Format = {
  title: 'Bedrock invocation logs',
  matches: (record) =>
    record.schemaType === SCHEMA ||
    eventsIn(record).some(({ message }) => typeof message === 'string' && message.includes(SCHEMA)),
  open: () => ({
    read: (record) =>
      (record.schemaType === SCHEMA ? [record] : eventsIn(record).map(({ message }) => objectIn(message))).flatMap(
        callsOf,
      ),
  }),
}

function eventsIn(record: JsonObject): JsonObject[] {
  const events = record.events ?? record.logEvents
  return Array.isArray(events) ? events.filter(isObject) : [record]
}

function callsOf(log: JsonObject): ImportedCall[] {
  const { inputBodyJson, ...inputCounts } = objectIn(log.input)
  const { outputBodyJson, outputTokenCount } = objectIn(log.output)
  if (
    log.schemaType !== SCHEMA ||
    (log.errorCode != null && !outputTokenCount) ||
    /embed|rerank/.test(String(log.modelId))
  )
    return []
  // A stream is logged as the list of its events.
  const reader = new ReplyReader()
  reader.feed(Buffer.from(JSON.stringify(parsed(outputBodyJson) ?? {})))
  const { usage, response } = reader.finish(true)
  const body = objectIn(inputBodyJson)
  // Converse's own usage lacks the cache counts in some logs. A body of over 100 KB is in another file.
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

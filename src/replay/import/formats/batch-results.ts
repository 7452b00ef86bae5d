import { isObject, type JsonObject } from '../../../json/values.ts'
import type { ImportContext } from '../context.ts'
import { type Format, type ImportedCall, objectIn, skipped } from './format.ts'

/** What the batch APIs of OpenAI and Anthropic give back. The requests are in another file. */
export const batchResults: Format = {
  title: 'batch results',
  matches: (line) =>
    'custom_id' in line &&
    (line.body ?? line.params ?? line.request) == null &&
    (isObject(line.result) || 'response' in line),
  open: (context) => ({ read: (line) => read(line, context) }),
}

function read(line: JsonObject, context: ImportContext): ImportedCall[] {
  const { id, model, usage, created, created_at } = objectIn(
    objectIn(line.result).message ?? objectIn(line.response).body,
  )
  if (usage == null) return skipped(context, 'failed')
  if (/embed/.test(String(model))) return skipped(context, 'other_work')
  return [
    { time: created ?? created_at, model, usage, response: { service_tier: 'batch' }, id: `${line.custom_id} ${id}` },
  ]
}

import { isUtf8 } from 'node:buffer'
import { CachemeterError } from '../errors.ts'
import { isObject } from '../json/values.ts'
import { MAX_LABELS_BYTES } from '../ledger/receipts/dimensions.ts'
import { indexed } from '../ledger/receipts/rows.ts'
import type { CallContext } from '../meter/context.ts'
import { parseJson } from '../protocols/reply.ts'

export const LABELS_HEADER = 'x-cachemeter-labels'
const MAX_LABELS = 10
const MAX_VALUE = 200
const NAME = /^[A-Za-z][\w.-]{0,63}$/

function invalidLabels(problem: string): CachemeterError {
  return new CachemeterError('invalid_request', `${LABELS_HEADER} ${problem}`, { param: LABELS_HEADER })
}

/** Labels a call with the end user that its body names, and then with its header's labels. */
export function addLabels({ labels, conversation }: CallContext, header: string | undefined): void {
  const { user, safety_identifier: identifier, metadata } = conversation.body.value
  const named = conversation.endpoint === 'messages' ? isObject(metadata) && metadata.user_id : (user ?? identifier)
  // Clients send this field whether or not they know us, so a long one is shortened and not refused.
  if (typeof named === 'string' && named !== '') labels.user = indexed(named)
  if (!header) return
  const sent = readHeader(header)
  if (sent.length > MAX_LABELS) throw invalidLabels(`must hold at most ${MAX_LABELS} labels`)
  for (const [name, value] of sent) {
    if (!NAME.test(name))
      throw invalidLabels('must name each label with up to 64 letters, digits, _, . and -, a letter first')
    if (typeof value !== 'string' || value.length > MAX_VALUE) {
      throw invalidLabels(`must give ${name} a text of at most ${MAX_VALUE} characters`)
    }
    if (value !== '') labels[name] = indexed(value)
  }
  if (Buffer.byteLength(JSON.stringify(labels)) > MAX_LABELS_BYTES) {
    throw invalidLabels(`and the user must come to at most ${MAX_LABELS_BYTES} bytes as JSON`)
  }
}

/** A JSON object, or `name=value` between commas with percent escapes. */
function readHeader(header: string): [string, unknown][] {
  // Node reads a header as Latin-1, and curl sends UTF-8.
  const bytes = Buffer.from(header, 'latin1')
  const text = isUtf8(bytes) ? bytes.toString() : header
  const json = text.startsWith('{') && parseJson(text)
  if (isObject(json)) return Object.entries(json)
  try {
    return text.split(',').map((pair) => {
      const [, name, value] = /^([^={]*)=(.*)$/s.exec(pair) as string[]
      return [(name as string).trim(), decodeURIComponent((value as string).trim())]
    })
  } catch {
    throw invalidLabels('must be such as project=search,team=a%2Cb, or a JSON object of strings')
  }
}

import { randomUUID } from 'node:crypto'

/** A UUID of version 7. Ids that ascend with time land side by side in a ledger's index, which makes writing cheap. */
export function newCallId(): string {
  const time = Date.now().toString(16).padStart(12, '0')
  return `${time.slice(0, 8)}-${time.slice(8)}-7${randomUUID().slice(15)}`
}

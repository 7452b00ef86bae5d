import { randomUUID } from 'node:crypto'

let last = { now: 0, prefix: '' }

/** A UUID of version 7. Ids that ascend with time land side by side in a ledger's index, which makes writing cheap. */
export function newCallId(): string {
  const now = Date.now()
  if (now !== last.now) {
    // In two halves, because V8 is slow to write a double in hexadecimal.
    const hex = (value: number, digits: number): string => (value | 0).toString(16).padStart(digits, '0')
    last = { now, prefix: `${hex(now / 0x10000, 8)}-${hex(now % 0x10000, 4)}-7` }
  }
  return last.prefix + randomUUID().slice(15)
}

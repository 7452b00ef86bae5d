import type { CallStatus } from '../billing/receipt.ts'

/** A call's phases, in order. It can go from any of them straight to `settled`. */
export type Phase = 'received' | 'admitted' | 'queued' | 'sent' | 'streaming' | 'settled'

/** The reply `finished`, the client `left`, the engine or the gateway `failed`, or the tenant was `erased`. */
export type Ending = 'finished' | 'left' | 'failed' | 'erased'

/** The receipt's status by how a call ended, before and after the client was sent any output. Null is no bill. */
const BILL: Record<Ending, readonly [beforeOutput: CallStatus | null, afterOutput: CallStatus | null]> = {
  finished: ['completed', 'completed'],
  left: [null, 'cancelled'],
  failed: [null, 'failed'],
  erased: [null, null],
}

export function statusOf(ending: Ending, phase: Phase): CallStatus | null {
  return BILL[ending][phase === 'streaming' ? 1 : 0]
}

import type { MissReason } from '../../billing/miss-reasons.ts'

/** `history_edited` gives `History edited`. */
export function reasonLabel(reason: MissReason): string {
  return reason === 'none' ? 'No miss' : reason.charAt(0).toUpperCase() + reason.slice(1).replaceAll('_', ' ')
}

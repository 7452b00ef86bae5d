export { type CopyResult, copyLedger } from './copy.ts'
export { openLedger } from './ledger.ts'
export { chooseLedger, DEFAULT_LEDGER } from './location.ts'
export type * from './types.ts'

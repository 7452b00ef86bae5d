export { type CopyResult, copyLedger } from './copy.ts'
export { chooseLedger, DEFAULT_LEDGER } from './database/location.ts'
export { openLedger } from './ledger.ts'
export type * from './types.ts'

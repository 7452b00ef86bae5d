import { ledgerContract } from './contract.ts'
import { scratchLedger } from './support.ts'

ledgerContract('SQLite', scratchLedger)

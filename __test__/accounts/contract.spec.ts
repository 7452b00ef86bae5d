import { scratchLedger } from '../ledger/support.ts'
import { accountsContract } from './contract.ts'

accountsContract('SQLite', scratchLedger)

// Appends receipts until it is killed, and prints each id once `append` has resolved.
import { openLedger } from '../../src/ledger/index.ts'
import { receipt } from './support.ts'

const [location, spool] = process.argv.slice(2)
const ledger = await openLedger(location, { spool })
for (let caller = 0; caller < 16; caller++) {
  void (async () => {
    for (;;) {
      const one = receipt({ time: Date.now() })
      await ledger.append(one)
      process.stdout.write(`${one.id}\n`)
    }
  })()
}

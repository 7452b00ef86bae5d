import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import test from 'ava'
import { meterWith } from '../support/meters.ts'

setFlagsFromString('--expose-gc')
const collect = runInNewContext('gc')
const MIB = 2 ** 20

function heldBytes() {
  // The second waits for the buffers that the first found dead.
  collect()
  collect()
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

for (const [form, write] of Object.entries({ parsed: JSON.parse, bytes: Buffer.from })) {
  test.serial(
    `${form}: long attribution lines are not held beyond maxMemoryBytes, by the heap's own count`,
    async (t) => {
      const meter = await meterWith({}, { maxMemoryBytes: 16 * MIB })
      const before = heldBytes()
      for (let n = 0; n < 100; n++) {
        const system = `x-anthropic-billing-header: ${n}${'x'.repeat(MIB / 2)}\nThese are the rules of shop ${n}.`
        const json = JSON.stringify({ model: 'any', system, messages: [{ role: 'user', content: `Question ${n}` }] })
        await meter.record({ endpoint: 'messages', tenant: 'acme', body: write(json) })
      }
      const held = heldBytes() - before
      t.true(held < 16 * MIB, `${held} bytes`)
      await meter.close()
    },
  )
}

import { setImmediate as nextTurn } from 'node:timers/promises'
import test from 'ava'
import { GroupWriter } from '../../src/ledger/group-writer.ts'

test('under load a group is written once it is worth a commit, and no receipt is lost or answered early', async (t) => {
  const groups: number[][] = []
  const sink = {
    write: async (json) => {
      await nextTurn()
      groups.push(JSON.parse(json))
    },
    probe: async () => {},
  }
  const writer = new GroupWriter(sink, undefined)
  const add = (row) => writer.add(String(row)).then(() => t.true(groups.flat().includes(row)))
  await Promise.all([add(0), add(1)])

  // These come within one turn of the event loop, so no timer can end the gathering.
  const added = []
  for (let row = 2; row < 100; row++) {
    added.push(add(row))
    for (let tick = 0; tick < 10; tick++) await undefined
  }
  await Promise.all(added)
  await writer.close()
  t.deepEqual(
    groups.map((rows) => rows.length),
    [2, 32, 66],
  )
  t.deepEqual(groups.flat(), [...Array(100).keys()])
})

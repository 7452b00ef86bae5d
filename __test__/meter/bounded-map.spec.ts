import test from 'ava'
import { BoundedMap } from '../../src/misses/bounded-map.ts'

test('a bounded map drops the oldest entries that were not used, and stays within its bytes', (t) => {
  const map = new BoundedMap<number, number>(1600)
  for (let key = 0; key < 100; key++) {
    map.set(key, key, 100)
    t.deepEqual([map.get(0), map.bytes <= 1600], [0, true])
  }
  t.deepEqual([map.get(1), map.get(99)], [undefined, 99])
  map.set(99, 99, 801)
  t.is(map.get(99), undefined)
  map.set(100, 100, 800)
  t.deepEqual([map.get(100), map.bytes <= 1600], [100, true])
  map.deleteWhere(() => true)
  t.is(map.bytes, 0)
})

import test from 'ava'
import { CachemeterError } from '../../index.ts'
import { callNative, native } from '../../src/native/index.ts'

test('a panic in Rust is an error, and the index goes on', (t) => {
  const index = new native.PrefixIndex(1 << 20)
  const key = new Uint8Array(16)
  const tooShort = new Float64Array(1)
  const error = t.throws(() => callNative(() => index.lookup(key, true, 0, tooShort)), { instanceOf: CachemeterError })
  t.is(error.code, 'internal')
  t.regex(error.message, /panicked/)

  const answer = new Float64Array(3)
  index.commit('model', 'acme', key, [60], [4], 0)
  index.lookup(key, true, 0, answer)
  t.deepEqual([...answer], [1, 60, 1])
})

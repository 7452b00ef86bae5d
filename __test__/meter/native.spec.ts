import test from 'ava'
import { CachemeterError } from '../../index.ts'
import { callNative, native } from '../../src/native/index.ts'

test('a panic in Rust is an error, and the index goes on', (t) => {
  const index = new native.PrefixIndex(1 << 20)
  const [lookup, commit] = [index.bindLookup(), index.bindCommit()]
  const key = new Uint8Array(16)
  const tooShort = new Float64Array(1)
  const error = t.throws(() => callNative(() => lookup(key, true, 0, tooShort)), { instanceOf: CachemeterError })
  t.is(error.code, 'internal')
  t.regex(error.message, /panicked/)

  const answer = new Float64Array(3)
  commit('model', 'acme', key, 60, 4, 0, undefined)
  lookup(key, true, 0, answer)
  t.deepEqual([...answer], [1, 60, 1])
})

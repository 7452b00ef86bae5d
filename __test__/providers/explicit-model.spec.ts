// The `explicit` policy against a plain model of its rules, which shares no code with it.

import test from 'ava'
import fc from 'fast-check'
import { createMeter } from '../../index.ts'
import { cases } from '../support/cases.ts'
import { assistant, FIVE, HOUR, text, user } from './marked.ts'

const LOOKBACK = 4
const MINIMUM = 60
const SECONDS = { '5m': 300, '1h': 3600 }

function blockOf({ kind, variant }) {
  if (kind === 'call') return { type: 'tool_use', id: `c${variant}`, name: 'search', input: { variant } }
  if (kind === 'result') return { type: 'tool_result', tool_use_id: `c${variant}`, content: 'found '.repeat(5) }
  return text(`${kind} `.repeat(5 + 20 * variant))
}

function bodyOf(blocks, marks = new Map()) {
  const messages = blocks.map((block, index) => {
    const marked = {
      ...blockOf(block),
      ...(marks.has(index) && { cache_control: marks.get(index) === '1h' ? HOUR : FIVE }),
    }
    return block.kind === 'call' ? assistant(marked) : user(marked)
  })
  return { model: 'model', messages }
}

class Reference {
  entries = new Map()

  request({ tenant, blocks, lengths, marks, input, at }) {
    const total = lengths.reduce((sum, length) => sum + length)
    const end = (index) => Math.floor((input * lengths.slice(0, index + 1).reduce((sum, n) => sum + n, 0)) / total)
    const key = (index) => JSON.stringify([tenant, blocks.slice(0, index + 1)])
    const live = (index) => (this.entries.get(key(index))?.expires > at ? this.entries.get(key(index)) : undefined)
    let position = 0
    const positions = blocks.map(({ kind }, n) =>
      kind !== 'text' && kind === blocks[n - 1]?.kind ? position : ++position,
    )
    const inReach = (index) => [...marks.keys()].some((m) => index <= m && positions[m] - positions[index] < LOOKBACK)

    const hit = blocks.findLastIndex((_, index) => inReach(index) && live(index) && end(index) >= MINIMUM)
    const counted = [...marks].filter(([index]) => end(index) >= MINIMUM)
    const lastEnd = (list) => Math.max(end(hit), ...list.map(([index]) => end(index)))
    const [a, b, c] = [end(hit), lastEnd(counted.filter(([, ttl]) => ttl === '1h')), lastEnd(counted)]

    const paid = live(hit)?.seconds
    const keep = (index, asked) => {
      const seconds = Math.max(asked, live(index)?.seconds ?? 0)
      this.entries.set(key(index), { seconds, expires: at + seconds * 1000 })
    }
    for (const [index, ttl] of counted) keep(index, index <= hit ? Math.min(SECONDS[ttl], paid) : SECONDS[ttl])
    if (hit >= 0) keep(hit, paid)
    return { cacheRead: a, cacheWrite: c - a, cacheWriteByTtl: { '5m': c - b, '1h': b - a } }
  }
}

const block = fc.record(
  { kind: fc.constantFrom('text', 'call', 'result'), variant: fc.nat(1) },
  { noNullPrototype: true },
)
const step = fc.record({
  tenant: fc.constantFrom('a', 'a', 'a', 'b'),
  drop: fc.constantFrom(0, 0, 0, 1, 3, 6),
  add: fc.array(block, { maxLength: 5 }),
  fromEnd: fc.uniqueArray(fc.nat(7), { maxLength: 4 }),
  hours: fc.nat(3),
  scale: fc.constantFrom(0.5, 1, 1, 1.37),
  waitSeconds: fc.constantFrom(0, 1, 100, 200, 299, 300, 3300, 3600),
})

test('any sequence of marked requests is billed as the plain model bills it', async (t) => {
  const meter = await createMeter({
    models: { '*': { cache: { preset: 'explicit', lookback: LOOKBACK, minTokens: MINIMUM } } },
  })
  t.teardown(() => meter.close())
  const lengthOf = async (one) => (await meter.countTokens({ endpoint: 'messages', body: bodyOf([one]) })).count
  const seen = { reads: 0, mixed: 0, silent: 0 }

  const property = fc.asyncProperty(block, fc.array(step, { minLength: 5, maxLength: 16 }), async (opening, steps) => {
    await meter.clear()
    const reference = new Reference()
    let blocks = [opening]
    let at = 0
    for (const { tenant, drop, add, fromEnd, hours, scale, waitSeconds } of steps) {
      at += waitSeconds * 1000
      blocks = [...blocks.slice(0, Math.max(1, blocks.length - drop)), ...add]
      const places = fromEnd.map((back) => blocks.length - 1 - back).filter((index) => index >= 0)
      const marks = new Map(places.sort((x, y) => x - y).map((index, n) => [index, n < hours ? '1h' : '5m']))
      const lengths = await Promise.all(blocks.map(lengthOf))
      const input = Math.ceil(scale * lengths.reduce((sum, length) => sum + length))

      const expected = reference.request({ tenant, blocks, lengths, marks, input, at })
      const request = { body: bodyOf(blocks, marks), tenant, at, usage: { input_tokens: input } }
      const { cacheRead, cacheWrite, cacheWriteByTtl } = (await meter.record({ endpoint: 'messages', ...request }))
        .tokens
      if (JSON.stringify({ cacheRead, cacheWrite, cacheWriteByTtl }) !== JSON.stringify(expected)) return false
      seen.reads += Number(cacheRead > 0)
      seen.mixed += Number(cacheWriteByTtl['5m'] > 0 && cacheWriteByTtl['1h'] > 0)
      seen.silent += Number(marks.size > 0 && cacheRead + cacheWrite === 0)
    }
    return true
  })
  await fc.assert(property, { seed: 4, numRuns: cases(300) })
  for (const [name, count] of Object.entries(seen)) t.true(count > cases(100), `${name} occurred ${count} times`)
})

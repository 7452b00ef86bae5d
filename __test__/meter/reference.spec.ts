import test from 'ava'
import fc from 'fast-check'
import { cases } from '../support/cases.ts'
import { meterWith } from '../support/meters.ts'
import { ENDPOINTS, moveTo } from '../support/requests.ts'

/** The automatic policy in the plainest terms: each stored prefix spelled out, in order of use. */
class ReferenceCache {
  prefixes = new Map()
  rules

  constructor(rules) {
    this.rules = rules
  }

  blocks({ tenant, model }, tokens) {
    const { blockTokens } = this.rules
    const count = Math.floor(tokens.length / blockTokens)
    return Array.from({ length: count }, (_, block) =>
      [tenant, model, ...tokens.slice(0, (block + 1) * blockTokens)].join(),
    )
  }

  lookup(scope, tokens, at) {
    const blocks = this.blocks(scope, tokens)
    const miss = blocks.findIndex((block) => !(this.prefixes.get(block)?.expires > at))
    return (miss < 0 ? blocks.length : miss) * this.rules.blockTokens
  }

  commit(scope, tokens, at) {
    const { ttlSeconds, capacityTokens, blockTokens } = this.rules
    for (const block of this.blocks(scope, tokens).reverse()) {
      const expires = Math.max(this.prefixes.get(block)?.expires ?? 0, at + ttlSeconds * 1000)
      this.prefixes.delete(block)
      this.prefixes.set(block, { ...scope, expires })
    }
    const held = [...this.prefixes].filter(([, { model }]) => model === scope.model)
    const excess = held.length - Math.floor((capacityTokens ?? Number.POSITIVE_INFINITY) / blockTokens)
    for (const [block] of held.slice(0, Math.max(0, excess))) this.prefixes.delete(block)
  }

  clear({ tenant, model }) {
    for (const [block, owner] of this.prefixes) {
      if ((tenant ?? owner.tenant) === owner.tenant && (model ?? owner.model) === owner.model)
        this.prefixes.delete(block)
    }
  }
}

const TEXTS = [
  'one two three four five six',
  'one two three four five seven',
  'one',
  '缓存 😀 ক্যাশ',
  'a b c d e f g h i j k l',
]
const tenant = fc.constantFrom('a', 'a', 'b')
const model = fc.constantFrom('x', 'x', 'y')
const step = fc.oneof(
  {
    weight: 10,
    arbitrary: fc.record({
      scope: fc.record({ tenant, model }),
      endpoint: fc.constantFrom(...ENDPOINTS),
      texts: fc.array(fc.constantFrom(...TEXTS), { minLength: 1, maxLength: 5 }),
      wait: fc.constantFrom(0, 1000, 4000, 9999, 10_000),
      end: fc.constantFrom('settle', 'settle', 'settle', 'abort', 'later'),
    }),
  },
  { weight: 2, arbitrary: fc.constant({ commitOldest: true }) },
  { weight: 1, arbitrary: fc.record({ clear: fc.record({ tenant, model }, { requiredKeys: [] }) }) },
)
const rules = fc.record({
  blockTokens: fc.constantFrom(1, 3, 4, 16),
  ttlSeconds: fc.constantFrom(10, 60),
  capacityTokens: fc.constantFrom(undefined, 20, 90),
})

test('the real cache gives the answers of the plain one', async (t) => {
  const meter = await meterWith()
  const ids = new Map()
  for (const text of TEXTS) ids.set(text, [...(await meter.tokenize({ text }))])
  let hits = 0

  const property = fc.asyncProperty(
    rules,
    fc.array(step, { minLength: 20, maxLength: 60 }),
    async (chosen, steps: any[]) => {
      const { capacityTokens, ...cache } = chosen
      await meter.configure({ models: { '*': { cache, capacityTokens } } })
      await meter.clear()
      const reference = new ReferenceCache(chosen)
      const open = []
      let at = 0

      for (const { scope, endpoint, texts, wait, end, clear, commitOldest } of steps) {
        if (clear) {
          await meter.clear(clear)
          reference.clear(clear)
        } else if (commitOldest) await open.shift()?.()
        else {
          at += wait
          const began = at
          const messages = texts.map((content, index) => ({ role: index % 2 ? 'assistant' : 'user', content }))
          const tokens = messages.flatMap(({ role, content }) => [...Array(4).fill(role), ...ids.get(content)])
          const call = await meter.begin({
            ...moveTo(endpoint, { model: scope.model, messages }),
            tenant: scope.tenant,
            at,
          })
          t.deepEqual([call.promptTokens, call.matchedTokens], [tokens.length, reference.lookup(scope, tokens, at)])
          hits += Math.sign(call.matchedTokens)

          const settle = () => call.settle().then(() => reference.commit(scope, tokens, began))
          if (end === 'abort') call.abort()
          else if (end === 'later') open.push(settle)
          else await settle()
        }
      }
    },
  )
  await fc.assert(property, { seed: 7, numRuns: cases(200) })
  t.true(hits > cases(1000))
})

test('the four-token example of the manual', async (t) => {
  const meter = await meterWith({ cache: { blockTokens: 4 } })
  const counts = async (content) => {
    const body = { model: 'demo', messages: [{ role: 'user', content }] }
    const { promptTokens, matchedTokens } = await meter.record({ endpoint: 'chat', tenant: 'acme', body })
    return [promptTokens, matchedTokens]
  }
  t.deepEqual(await counts('the cat sat on the mat all day long'), [13, 0])
  t.deepEqual(await counts('the cat sat on the mat all day and night'), [14, 12])
  t.deepEqual(await counts('the cat sat on the rug all day long'), [13, 8])
  t.deepEqual(await counts('a cat sat on the mat all day long'), [13, 4])
})

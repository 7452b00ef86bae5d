import { hash, randomUUID } from 'node:crypto'
import fc from 'fast-check'
import { createMeter } from '../../index.ts'
import { MemoryStore } from '../../src/cache/stores/memory-store.ts'
import { openStore } from '../../src/cache/stores/open-store.ts'
import { cases } from '../support/cases.ts'
import { ask, handbook } from '../support/requests.ts'

export const MIB = 1024 * 1024

/** The keys of the prefixes of a prompt whose blocks are these words. */
export function chain(scope, blocks) {
  let key = hash('sha256', JSON.stringify(scope), 'buffer')
  return Buffer.concat(
    [...blocks].map((block) => {
      key = hash('sha256', `${key.toString('hex')} ${block}`, 'buffer')
      return key.subarray(0, 16)
    }),
  )
}

export const newScope = () => ({ model: randomUUID(), tenant: randomUUID() })

export function commit(store, scope, blocks, changes = {}) {
  const keys = chain(scope, blocks)
  return store.commit({ scope, keys, ttlSeconds: [10], tokens: [4], at: 0, capacityTokens: undefined, ...changes })
}

export function lookup(store, scope, blocks, changes = {}) {
  return store.lookup({ scope, keys: chain(scope, blocks), rule: 'run', at: 0, ...changes })
}

export const depth = async (...args: Parameters<typeof lookup>) => (await lookup(...args)).depth

const word = fc.string({ unit: fc.constantFrom('a', 'b'), minLength: 1, maxLength: 6 })
const step = fc.record({
  tenant: fc.constantFrom('acme', 'globex'),
  blocks: word,
  // Out of order, and at and around the expiries.
  at: fc
    .integer({ min: 0, max: 40 })
    .chain((second) => fc.constantFrom(-1, 0, 0.5).map((ms) => 1 + second * 1000 + ms)),
  lifetimes: fc.array(fc.constantFrom(5, 20), { minLength: 6, maxLength: 6 }),
  action: fc.constantFrom('commit', 'commit', 'commit', 'lookup', 'lookup', 'lookup', 'lookup', 'clear'),
})

/** The rules of the store, written as plainly as they can be. */
class PlainStore {
  entries = new Map()

  lookup({ keys, rule, at }) {
    const found = keys
      .toString('hex')
      .match(/.{32}/g)
      .map((key) => this.entries.get(key))
    const deepest = (holds) =>
      rule === 'run' ? [...found, undefined].findIndex((e) => !holds(e)) : found.findLastIndex(holds) + 1
    const live = deepest((entry) => entry?.expires > at)
    return { depth: live, ttlSeconds: found[live - 1]?.ttl ?? 0, storedDepth: deepest(Boolean) }
  }

  commit({ scope, keys, ttlSeconds, at }) {
    for (const [index, key] of keys.toString('hex').match(/.{32}/g).entries()) {
      const old = this.entries.get(key) ?? { expires: 0 }
      const ttl = Math.max(ttlSeconds[index] ?? ttlSeconds[0], old.expires > at ? old.ttl : 0)
      this.entries.set(key, { ...scope, ttl, expires: Math.max(old.expires, Math.floor(at) + ttl * 1000) })
    }
    return true
  }

  clear({ tenant }) {
    for (const [key, entry] of this.entries) if (entry.tenant === tenant) this.entries.delete(key)
  }
}

const POLICIES = ['automatic', { blockTokens: 16, ttlSeconds: 60 }, 'explicit', 'anthropic', 'openai', 'none']
const turn = fc.record({
  topic: fc.constantFrom('travel', 'leave'),
  said: word,
  waitSeconds: fc.constantFrom(0, 1, 59, 60, 299, 300, 601, 3600),
  ttl: fc.constantFrom('5m', '1h'),
})

function markedRequest({ topic, said, ttl }, model) {
  const marked = (text, cache_control) => [{ type: 'text', text, cache_control }]
  const messages = [...said].map((letter, index) => ({
    role: index % 2 ? 'assistant' : 'user',
    content: marked(handbook(700, letter), index === said.length - 1 ? { type: 'ephemeral' } : undefined),
  }))
  return { model, max_tokens: 1, system: marked(handbook(1700, topic), { type: 'ephemeral', ttl }), messages }
}

/** What every store must do. `setting` gives the `store` option, once the service behind it is up. */
export function storeContract(test, name, setting) {
  const each = (title, body) =>
    test.serial(`${name}: ${title}`, async (t) => {
      const { store } = await openStore(setting(), 16 * MIB)
      t.teardown(() => store.close())
      await body(t, store, newScope())
    })

  each('a lookup finds the stored run and stores nothing', async (t, store, scope) => {
    t.deepEqual(await lookup(store, scope, 'abc'), { depth: 0, ttlSeconds: 0, storedDepth: 0 })
    t.is(await depth(store, scope, 'abc'), 0)
    t.true(await commit(store, scope, 'abc'))
    t.deepEqual(await lookup(store, scope, 'abxy'), { depth: 2, ttlSeconds: 10, storedDepth: 2 })
  })

  each("an entry expires by the requests' own times", async (t, store, scope) => {
    for (const at of [0, Date.now(), 8.64e15]) {
      await commit(store, scope, [at], { at })
      t.is(await depth(store, scope, [at], { at: at + 9999 }), 1)
      t.deepEqual(await lookup(store, scope, [at], { at: at + 10_000 }), { depth: 0, ttlSeconds: 0, storedDepth: 1 })
    }
  })

  each('a prompt of 20,000 blocks matches to the block', async (t, store, scope) => {
    const blocks = Array.from({ length: 20_000 }, (_, block) => block)
    await commit(store, scope, blocks)
    t.is(await depth(store, scope, blocks.with(17_001, -1)), 17_001)
  })

  each('calls at the same time get their own answers', async (t, store, scope) => {
    const prompts = Array.from({ length: 60 }, (_, n) => Array(n + 1).fill(n))
    await Promise.all(prompts.map((blocks) => commit(store, scope, blocks)))
    const depths = await Promise.all(prompts.map((blocks) => depth(store, scope, [...blocks, 'new'])))
    t.deepEqual(
      depths,
      prompts.map(({ length }) => length),
    )
  })

  each('clear takes a model, a tenant, both or all', async (t, store) => {
    const scopes = ['m*', 'm1'].flatMap((model) => ['t?', 't1'].map((tenant) => ({ model, tenant })))
    const leftAfter = async (cleared) => {
      await Promise.all(scopes.map((scope) => commit(store, scope, 'abcdefgh')))
      await store.clear(cleared)
      return Promise.all(scopes.map((scope) => depth(store, scope, 'abcdefgh')))
    }
    t.deepEqual(await leftAfter({ model: 'm*' }), [0, 0, 8, 8])
    t.deepEqual(await leftAfter({ tenant: 't?' }), [0, 8, 0, 8])
    t.deepEqual(await leftAfter({ model: 'm1', tenant: 't?' }), [8, 8, 0, 8])
    t.deepEqual(await leftAfter({}), [0, 0, 0, 0])
  })

  each('capacityTokens drops the least recently used, a tail before its head', async (t, store, scope) => {
    const [other, limit] = [{ ...scope, tenant: 'other' }, { capacityTokens: 20 }]
    await commit(store, scope, 'abcde', limit)
    await commit(store, other, 'xyz', limit)
    t.deepEqual([await depth(store, scope, 'abcde'), await depth(store, other, 'xyz')], [2, 3])
    await store.clear(other)
    await commit(store, scope, 'klm', limit)
    t.is(await depth(store, scope, 'abcde'), 2, 'what was cleared takes no room')
  })

  each('any commits and lookups give the answers of a plain map', async (t, store) => {
    const property = fc.asyncProperty(
      fc.constantFrom('run', 'deepest'),
      fc.array(step, { size: 'medium' }),
      async (rule, steps) => {
        const [plain, model] = [new PlainStore(), randomUUID()]
        for (const { tenant, blocks, at, lifetimes, action } of steps) {
          const scope = { model, tenant }
          const ttlSeconds = rule === 'run' ? [10] : lifetimes.slice(0, blocks.length)
          const act = (on) =>
            action === 'clear'
              ? on.clear(scope)
              : action === 'commit'
                ? commit(on, scope, blocks, { at, ttlSeconds })
                : lookup(on, scope, blocks, { at, rule })
          t.deepEqual(await act(store), act(plain))
        }
      },
    )
    await fc.assert(property, { seed: 6, numRuns: cases(25) })
  })

  each('any commits under a capacity leave what the embedded index leaves', async (t, store) => {
    const property = fc.asyncProperty(fc.array(fc.tuple(word, word), { size: 'medium' }), async (steps) => {
      const [embedded, scope] = [new MemoryStore(MIB), newScope()]
      for (const [stored, asked] of steps) {
        for (const on of [store, embedded]) await commit(on, scope, stored, { capacityTokens: 50 })
        t.is(await depth(store, scope, asked), await depth(embedded, scope, asked))
      }
    })
    await fc.assert(property, { seed: 6, numRuns: cases(10) })
  })

  test.serial(`${name}: every policy gives the receipts of the embedded index`, async (t) => {
    const price = { input: 3.83, output: 19.12 }
    const models = Object.fromEntries(POLICIES.map((cache, index) => [`model-${index}`, { cache, price }]))
    const meters = await Promise.all([createMeter({ models, store: setting() }), createMeter({ models })])
    t.teardown(() => Promise.all(meters.map((meter) => meter.close())))
    for (const [model, { cache }] of Object.entries(models)) {
      let [at, read] = [0, 0]
      for (const next of fc.sample(turn, { seed: 6, numRuns: 40 })) {
        at += next.waitSeconds * 1000
        const request = {
          endpoint: 'messages',
          body: markedRequest(next, model),
          tenant: 'acme',
          at,
          id: 'same',
        } as const
        const [got, expected] = await Promise.all(meters.map((meter) => meter.record(request)))
        t.deepEqual(got, expected)
        read += got.tokens.cacheRead
      }
      t.is(read > 0, cache !== 'none')
    }
    const receipt = await meters[0].record({
      endpoint: 'chat',
      body: ask('Be brief.', 'Hi', 'model-0'),
      tenant: 'acme',
    })
    t.false(receipt.degraded)
  })
}

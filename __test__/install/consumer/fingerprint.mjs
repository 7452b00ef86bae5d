// Prints digests of token ids and cache keys, which must be the same on every platform. Takes a tokenizer's folder.
import { createHash } from 'node:crypto'
import { createMeter } from 'cachemeter'

process.env.CACHEMETER_SECRET = 'one secret for every platform'
const SAMPLES = [
  "It's 12345.678 o'clock, they'LL say.\r\n\r\n\t  ",
  'function f(x) {\n    return x?.[0] ?? 0xff // ok\n}\n',
  '缓存的件数很多。キャッシュは速い。캐시는 빠르다. ',
  'Кэш быстрый, η μνήμη, الذاكرة سريعة, कैश तेज़ है, แคชเร็ว ',
  'e\u0301 👩‍👩‍👧 🇳🇴 <|endoftext|> \ud83d ',
]
// Runs of every length from 0 to 130 move each sample across the lanes of a vector splitter.
const text = Array.from({ length: 1310 }, (_, n) => SAMPLES[n % 5] + 'a _9'[n % 4].repeat(n % 131)).join('')
const digest = (array) => createHash('sha256').update(array).digest('hex')

const meter = await createMeter({ models: { embedded: {}, loaded: { tokenizer: process.argv[2] } } })
const models = {}
for (const model of ['embedded', 'loaded']) {
  const ids = await meter.tokenize({ model, text })
  const body = { model, system: text, messages: [{ role: 'user', content: 'Hello' }] }
  // The plan is no public API, but its keys are what the nodes of a fleet must agree on.
  const { measured, cacheKeys } = (await meter.begin({ endpoint: 'messages', body, tenant: 'acme' })).context
  const [blockKeys, prefixKeys] = [cacheKeys.keys, measured.plan.prefixKeys([0, 1])].map(digest)
  models[model] = { tokens: ids.length, ids: digest(ids), blocks: cacheKeys.keys.length / 16, blockKeys, prefixKeys }
}
console.log(JSON.stringify({ platform: `${process.platform}-${process.arch}`, models }))

import test from 'ava'
import { Tariff } from '../../src/billing/tariff.ts'
import { presetFor } from '../../src/cache/presets.ts'
import { openGateway } from '../gateway/support.ts'
import { appendAll, DAY, receipt } from '../ledger/support.ts'
import { clock, RULES } from '../replay/logs.ts'
import { ask } from '../support/requests.ts'
import { MARKUP, plain, signIn } from './support.ts'

test('a new tenant is shown the base URL, a first call, and where keys are made', async (t) => {
  const site = await openGateway(t)
  const page = plain(await (await signIn(site, site.key)).text())
  t.true(page.includes(`The base URL is ${site.url}/v1 `))
  t.regex(page, /curl .*\/v1\/chat\/completions.*Make a key for each tenant under Keys/)
  t.notRegex(page, /fewer filters/)
})

test('a time above the system prompt leads the page with its place, its money and its fix', async (t) => {
  const site = await openGateway(t)
  for (const n of [1, 2, 3]) await site.json('/v1/chat/completions', ask(`Now: ${clock(n)}\n${RULES}`, `Why ${n}?`))
  const missed = (await site.receipts()).slice(1)
  t.like(missed[0].miss, { cause: 'timestamp', path: 'messages[0].content', offset: 23 })
  const lost = missed.reduce((sum, { miss }) => sum + miss.lostTokens, 0)
  const { text } = await signIn(site, site.key)
  const page = await text()
  t.regex(
    plain(page),
    /What to change Timestamp at messages\[0\]\.content , offset 23 .*Move the date and time.*See the 2 calls.*Hit rate/,
  )
  t.is(
    Number(/class="bad"><span title="\$([\d.]+)"/.exec(page)[1]).toFixed(9),
    ((lost * (3.83 - 0.958)) / 1e6).toFixed(9),
  )
  t.regex(plain(await text('view=calls&cause=timestamp')), /1 to 2 of 2 calls that missed: Timestamp/)
  t.regex(await text('view=export'), /timestamp,messages\[0\]\.content,23,/)
})

test('a stored path stays text in a page and in a CSV', async (t) => {
  const site = await openGateway(t)
  const miss = { cause: 'timestamp', path: `=${MARKUP}`, offset: 1, lostTokens: 100 }
  const stored = receipt({ time: Date.now(), cacheRead: 0, missReason: 'system_changed', miss })
  await site.gateway.ledger.append(stored)
  const { text } = await signIn(site, site.key)
  for (const view of ['overview', `call&id=${stored.id}`])
    t.regex(await text(`view=${view}`), /<code>=&quot;&#39;&gt;&lt;img/)
  t.notRegex(await text('view=export'), /,"?=/)
})

test('calls are counted, sorted, paged both ways and found by id, and a bill leads back to its page', async (t) => {
  const site = await openGateway(t)
  const time = Date.now()
  const calls = Array.from({ length: 120 }, (_, n) => receipt({ time: time - n, output: n === 77 ? 900_000 : 812 }))
  await appendAll(site.gateway.ledger, calls)
  const { text } = await signIn(site, site.key)
  t.regex(plain(await text('view=calls&page=2')), /51 to 100 of 120 calls Previous Next/)
  t.regex(plain(await text('view=calls&page=1e9')), /101 to 120 of 120 calls Previous Billed tokens are/)
  const firstId = async (sort) => /view=call&[^"]*id=([\w-]+)/.exec(await text(`view=calls&sort=${sort}`))[1]
  t.deepEqual(
    [await firstId('cost'), await firstId('oldest'), await firstId('nonsense')],
    [77, 119, 0].map((n) => calls[n].id),
  )
  t.regex(await text(`view=calls&id=+${calls[90].id}`), /<h1>Call<\/h1>/)
  t.regex(await text('view=calls&id=nothing'), /No call has that id/)
  t.regex(
    await text(`view=call&id=${calls[60].id}&page=2&sort=oldest`),
    /href="\?view=calls&amp;sort=oldest&amp;page=2">Back/,
  )
})

test('a bill has a row for each lifetime that was written', async (t) => {
  const site = await openGateway(t)
  const tariff = new Tariff({ input: 3, output: 15 }, presetFor('explicit', 'any'))
  const tokens = {
    input: 5000,
    cacheRead: 0,
    cacheWrite: 3000,
    cacheWriteByTtl: { '5m': 1000, '1h': 2000 },
    output: 0,
    reasoning: 0,
    billed: 7250,
  }
  const stored = receipt({ tokens, rates: tariff.rates, cost: tariff.cost(tokens) })
  await site.gateway.ledger.append(stored)
  const page = plain(await (await signIn(site, site.key)).text(`view=call&id=${stored.id}`))
  t.regex(page, /Written for 5m 1,000 \$3\.75 \$0\.00375 Written for 1h 2,000 \$6 \$0\.012 /)
  t.regex(page, /Billed tokens are the input, weighted by its price/)
})

test('7d is the last 168 hours and shows its range, and reversed days are put in order', async (t) => {
  const site = await openGateway(t)
  const now = Date.now()
  await appendAll(site.gateway.ledger, [
    receipt({ time: now - 7 * DAY + 600_000 }),
    receipt({ time: now - 7 * DAY - 600_000 }),
  ])
  const { text } = await signIn(site, site.key)
  t.regex(
    await text('range=7d'),
    /From \d{4}-\d\d-\d\d \d\d:\d\d to \d{4}-\d\d-\d\d \d\d:\d\d UTC.*<dt>Calls<\/dt><dd><b>1</s,
  )
  const [early, late] = [now - 9 * DAY, now].map((time) => new Date(time).toISOString().slice(0, 10))
  t.regex(await text(`first=${late}&last=${early}`), /put in order.*<dt>Calls<\/dt><dd><b>2</s)
})

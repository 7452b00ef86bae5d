import { text } from 'node:stream/consumers'
import test from 'ava'
import { gatewayWithCalls, MARKUP } from '../dashboard/support.ts'
import { hello } from '../gateway/support.ts'
import { appendAll, receipt } from '../ledger/support.ts'
import { launchBrowser, openPage, scrollsSideways } from '../support/browser.ts'

let browser
test.before(async () => {
  browser = await launchBrowser()
})
test.after.always(() => browser?.close())

/** Does something that loads another page, and waits for it. */
const loading = (page, act) => Promise.all([page.waitForEvent('load'), act()])
const follow = (page, role, name) => loading(page, () => page.getByRole(role, { name, exact: true }).first().click())
const figures = (page) => page.locator('.figures b').allTextContents()

async function signedIn(t, site, key, { query = '', ...options }: any = {}) {
  const opened = await openPage(t, browser, options)
  await opened.page.goto(`${site.url}/dashboard${query}`)
  await opened.page.getByLabel('API key').fill(key)
  await follow(opened.page, 'button', 'Sign in')
  return opened
}

async function tabTo(page, label) {
  for (let presses = 0; presses < 120; presses++) {
    await page.keyboard.press('Tab')
    if ((await page.evaluate('document.activeElement.textContent')) === label) return
  }
  throw new Error(`Tab never reached ${label}`)
}

test.serial('a tenant reads its figures, filters, pages and exports', async (t) => {
  const site = await gatewayWithCalls(t)
  const { page, requests, errors } = await signedIn(t, site, site.acme.secret)
  // 60 calls read 18,000 of 20,000 tokens at $0.04042944 each, and one read none at $0.09212544.
  t.deepEqual(await figures(page), ['88.5%', '$2.52', '$3.10', '61'])
  t.is(await page.locator('.plot svg').count(), 3)
  t.regex(await page.locator('.bars').innerText(), /System changed · 1 call\s+18K/)
  t.is(await page.getByRole('link', { name: 'Keys' }).count(), 0)

  await page.getByRole('combobox', { name: 'Model' }).selectOption('kimi-k3')
  await follow(page, 'button', 'Apply')
  t.deepEqual(await figures(page), ['90.0%', '$2.43', '$3.10', '60'])
  await follow(page, 'link', 'Calls')
  const firstRow = await page.locator('tbody tr').first().locator('td').allTextContents()
  t.deepEqual(firstRow, ['kimi-k3', 'Completed', '20,000', '18,000', '90.0%', '812', '7,315', '$0.0404', ''])
  await follow(page, 'link', 'Next')
  t.is(await page.locator('tbody tr').count(), 10)
  const [download] = await Promise.all([
    page.waitForEvent('download'),
    page.getByRole('link', { name: 'Export CSV' }).click(),
  ])
  t.is((await text(await download.createReadStream())).trim().split('\r\n').length, 61)

  await follow(page, 'link', 'Models')
  t.regex(await page.locator('tbody').innerText(), /model\s+\$3\.83\s+\$0\.958\s+\$19\.12/)
  t.is(await page.evaluate('document.cookie'), '')
  await follow(page, 'button', 'Sign out')
  t.is(await page.locator('h1').innerText(), 'Sign in')
  t.deepEqual(errors, [])
  t.deepEqual(
    requests.filter((url) => !url.startsWith(`${site.url}/dashboard`)),
    [],
  )
})

test.serial('an admin creates and revokes a key by keyboard alone', async (t) => {
  const site = await gatewayWithCalls(t)
  const { page, errors } = await openPage(t, browser)
  const enter = () => loading(page, () => page.keyboard.press('Enter'))
  await page.goto(`${site.url}/dashboard`)
  await page.waitForSelector('input:focus')
  await page.keyboard.type(site.key)
  await enter()
  t.is(await page.getByRole('table', { name: 'By tenant' }).locator('tbody tr').count(), 2)

  await tabTo(page, 'Keys')
  await enter()
  while ((await page.evaluate('document.activeElement.name')) !== 'tenant') await page.keyboard.press('Tab')
  await page.keyboard.type('hooli')
  await enter()
  const key = await page.locator('.secret').inputValue()
  t.is((await site.send('/v1/chat/completions', hello(), { key })).status, 200)
  await page.reload()
  t.false((await page.content()).includes(key))
  t.is((await site.ledger.listKeys({ tenant: 'hooli' })).length, 1)

  await tabTo(page, 'Revoke')
  await enter()
  await page.waitForSelector('a:focus')
  await page.keyboard.press('Shift+Tab')
  await enter()
  t.is((await site.send('/v1/chat/completions', hello(), { key })).status, 401)
  t.deepEqual(errors, [])
})

for (const width of [320, 800, 1280]) {
  test.serial(`at ${width} pixels every page fits, and names stay text`, async (t) => {
    const site = await gatewayWithCalls(t)
    const { page, errors } = await signedIn(t, site, site.key, {
      viewport: { width, height: 800 },
      query: '?view=models',
    })
    t.is(await page.locator('h1').innerText(), 'Models')
    const filtered = `calls&${new URLSearchParams({ model: MARKUP, tenant: 'acme' })}`
    for (const view of ['overview', filtered, `call&id=${site.ours.at(-1).id}`, `keys&revoke=${site.acme.id}`]) {
      await page.goto(`${site.url}/dashboard?view=${view}`)
      t.true((await page.locator('main').textContent()).includes(MARKUP), view)
      t.is(await page.locator('img, script').count(), 0, view)
      t.false(await scrollsSideways(page), view)
    }
    t.deepEqual(errors, [])
  })
}

test.serial('on a phone and by keyboard, a tenant goes from a cause to its calls, a bill and back', async (t) => {
  const site = await gatewayWithCalls(t)
  const miss = { cause: 'timestamp', path: 'messages[0].content', offset: 9, lostTokens: 18_000 }
  const missed = Array.from({ length: 55 }, () =>
    receipt({ time: Date.now(), cacheRead: 0, missReason: 'system_changed', miss }),
  )
  await appendAll(site.ledger, missed)
  const { page, errors } = await signedIn(t, site, site.acme.secret, { viewport: { width: 360, height: 740 } })
  const enter = () => loading(page, () => page.keyboard.press('Enter'))
  t.regex(await page.locator('.advice').innerText(), /Timestamp at messages\[0\]\.content, offset 9\s+\$2\.84/)
  t.false(await scrollsSideways(page))
  await tabTo(page, 'See the 55 calls')
  await enter()
  await tabTo(page, 'Next')
  await enter()
  await tabTo(page, await page.locator('tbody a').first().textContent())
  await enter()
  t.regex(await page.locator('.notice').innerText(), /It lost 18,000 tokens/)
  await tabTo(page, 'Back to the calls')
  await enter()
  t.regex(await page.getByRole('navigation', { name: 'More calls' }).innerText(), /51 to 55 of 55 calls/)
  t.deepEqual(errors, [])
})

test.serial('in a window of 800 pixels, a long tenant name is whole and the cost is on screen', async (t) => {
  const site = await gatewayWithCalls(t)
  await site.ledger.append(receipt({ time: Date.now() + 1, tenant: `customer-${'long-name-'.repeat(6)}production` }))
  const { page } = await signedIn(t, site, site.key, { viewport: { width: 800, height: 800 }, query: '?view=calls' })
  const { x, width } = await page.locator('td[data-label="Cost"]').first().boundingBox()
  t.true(x + width <= 800)
  t.true(
    await page
      .locator('tbody .name')
      .first()
      .evaluate((name) => name.scrollWidth <= name.clientWidth),
  )
})

test.serial('the policy stops a script, should one ever reach the page', async (t) => {
  const site = await gatewayWithCalls(t)
  const { page } = await signedIn(t, site, site.key)
  await t.throwsAsync(page.addScriptTag({ content: 'document.title = "ran"' }), { message: /Content Security Policy/ })
})

test.serial(
  'on a phone and by keyboard, an admin credits and refunds, and an owner reads, prints and copies',
  async (t) => {
    const site = await gatewayWithCalls(t)
    const viewport = { width: 360, height: 740 }
    const type = async (page, name, value) => {
      while ((await page.evaluate('document.activeElement.name')) !== name) await page.keyboard.press('Tab')
      await page.keyboard.type(value)
      await loading(page, () => page.keyboard.press('Enter'))
      t.false(await scrollsSideways(page), name)
    }
    const open = async (page, label) => {
      await tabTo(page, label)
      await loading(page, () => page.keyboard.press('Enter'))
      t.false(await scrollsSideways(page), label)
    }
    const admin = await signedIn(t, site, site.key, { viewport, query: '?view=keys&section=tenants' })
    await open(admin.page, 'acme')
    await type(admin.page, 'amount', '1,000')
    await admin.page.goto(`${site.url}/dashboard?view=call&id=${site.ours[0].id}`)
    await type(admin.page, 'note', MARKUP)
    t.regex(await admin.page.getByRole('status').innerText(), /Refunded on/)

    const owner = await site.ledger.createKey({ tenant: 'acme', owner: true })
    const permissions = ['clipboard-read', 'clipboard-write']
    const { page, errors } = await signedIn(t, site, owner.secret, { viewport, permissions })
    t.is((await figures(page))[0], '$1,000.04')
    await open(page, 'Billing')
    t.true((await page.locator('tbody').innerText()).includes(MARKUP))
    await open(page, await page.getByRole('navigation', { name: 'Statements' }).locator('a').first().textContent())
    t.regex(await page.locator('main').innerText(), /Refunds.*-\$0\.04.*Total.*The cache saved/s)
    await page.emulateMedia({ media: 'print' })
    t.deepEqual(
      [await page.locator('header').isVisible(), await page.locator('thead').first().isVisible()],
      [false, true],
    )
    await page.emulateMedia({ media: 'screen' })

    await open(page, 'Keys')
    await type(page, 'name', 'bot')
    await page.waitForSelector('.secret:focus')
    for (const keys of ['Control+A', 'Control+C']) await page.keyboard.press(keys)
    t.like(await site.ledger.authenticate(await page.evaluate('navigator.clipboard.readText()')), { name: 'bot' })
    t.deepEqual([...admin.errors, ...errors], [])
  },
)

test.serial('Revoke is in sight at any width, with every limit set', async (t) => {
  const site = await gatewayWithCalls(t)
  const limits = {
    spend: '1000',
    period: 'month',
    concurrency: 9,
    requestsPerMinute: 6000,
    tokensPerMinute: 1e9,
    models: ['a'.repeat(80)],
  }
  await site.ledger.createKey({ tenant: 'a tenant with a long name', name: 'and a key with one too', limits } as any)
  const { page } = await signedIn(t, site, site.key, { query: '?view=keys' })
  for (const width of [360, 800, 1120, 1280]) {
    await page.setViewportSize({ width, height: 800 })
    const box = await page
      .getByRole('link', { name: /^Revoke/ })
      .first()
      .boundingBox()
    t.true(box.x + box.width <= width)
    t.false(await page.locator('.scroll').evaluate((table) => table.scrollWidth > table.clientWidth), `${width}`)
  }
})

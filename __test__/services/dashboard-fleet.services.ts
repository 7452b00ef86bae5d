import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { request } from 'node:http'
import { createServer } from 'node:https'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import test from 'ava'
import { signIn } from '../dashboard/support.ts'
import { eventually, openGateway } from '../gateway/support.ts'
import { clock, RULES } from '../replay/logs.ts'
import { launchBrowser, openPage } from '../support/browser.ts'
import { scratchFolder } from '../support/cli.ts'
import { ask } from '../support/requests.ts'
import { startPostgres } from './support/postgres.ts'

let postgres
test.before(async () => {
  postgres = await startPostgres()
})
test.after.always(() => postgres?.stop())

const dated = (n) => ask(`Now: ${clock(n)}\n${RULES}`, `Why ${n}?`)

async function onPostgres(t, ledger) {
  process.env.CACHEMETER_SPOOL = join(scratchFolder(t), 'spool')
  return openGateway(t, { ledger })
}

test.serial('on PostgreSQL, one session sees the misses of two gateways from either', async (t) => {
  const ledger = await postgres.createDatabase()
  const nodes = [await onPostgres(t, ledger), await onPostgres(t, ledger)]
  const [{ key }] = nodes
  for (const node of nodes) for (const n of [1, 2, 3]) await node.json('/v1/chat/completions', dated(n), { key })
  const { text } = await signIn(nodes[0], key)
  for (const node of nodes) {
    t.regex(await text('', node), /Timestamp at <code>messages\[0\]\.content<\/code>, offset 23.*See the 4 calls/s)
    for (const sort of ['cost', 'lost'])
      t.regex(await text(`view=calls&cause=timestamp&sort=${sort}`, node), /1 to 4 of 4 calls/)
  }
})

test.serial('while the ledger is down a page says so, and afterwards it has the misses of the outage', async (t) => {
  const site = await onPostgres(t, await postgres.createDatabase())
  const { get, text } = await signIn(site, site.key)
  await site.json('/v1/chat/completions', dated(1))
  await postgres.kill()
  try {
    t.is((await site.send('/v1/chat/completions', dated(2))).status, 200)
    for (const view of ['overview', 'calls']) {
      const page = await get(`view=${view}`)
      t.is(page.status, 503)
      t.regex(await page.text(), /<h1>That did not work.*ledger/s)
    }
  } finally {
    await postgres.start()
  }
  t.regex(await eventually(async () => /Timestamp at.*See the call/s.exec(await text())?.[0]), /offset 23/)
})

test.serial('behind a TLS proxy under a path prefix, the session, the links and the base URL hold', async (t) => {
  const site = await openGateway(t)
  const [key, cert] = ['key', 'cert'].map((name) => join(scratchFolder(t), `${name}.pem`))
  const subject = ['-subj', '/CN=localhost', '-keyout', key, '-out', cert]
  execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', ...subject], { stdio: 'ignore' })
  const proxy = createServer({ key: readFileSync(key), cert: readFileSync(cert) }, (incoming, outgoing) => {
    if (!incoming.url.startsWith('/llm/')) return void outgoing.writeHead(404).end()
    const headers = { ...incoming.headers, host: new URL(site.url).host }
    const forwarded = request(site.url + incoming.url.slice('/llm'.length), { method: incoming.method, headers })
    incoming.pipe(forwarded).on('response', (reply) => reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers)))
  }).listen(0, '127.0.0.1')
  await once(proxy, 'listening')
  t.teardown(() => proxy.close().closeAllConnections())
  const base = `https://127.0.0.1:${(proxy.address() as AddressInfo).port}/llm`

  const browser = await launchBrowser()
  t.teardown(() => browser.close())
  const { page, errors, requests } = await openPage(t, browser, { ignoreHTTPSErrors: true })
  const follow = (role, name) =>
    Promise.all([page.waitForEvent('load'), page.getByRole(role, { name, exact: true }).click()])
  await page.goto(`${base}/dashboard`)
  await page.getByLabel('API key').fill(site.key)
  await follow('button', 'Sign in')
  t.true((await page.locator('pre').innerText()).includes(`'${base}/v1/chat/completions'`))
  t.like((await page.context().cookies())[0], { secure: true, httpOnly: true })

  for (const n of [1, 2]) await site.json('/v1/chat/completions', dated(n))
  await page.reload()
  await follow('link', 'See the call')
  t.is(await page.locator('tbody tr').count(), 1)
  t.deepEqual([errors, requests.filter((url) => !url.startsWith(`${base}/dashboard`))], [[], []])
})

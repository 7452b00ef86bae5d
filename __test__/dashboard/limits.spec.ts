import test from 'ava'
import { openLimited } from '../limits/support.ts'

async function signIn(t) {
  const opened = await openLimited(t)
  const cookies = new Map<string, string>()
  const visit = async (query, fields?) => {
    const headers = { cookie: [...cookies.values()].join('; '), origin: opened.url }
    const response = await opened.send(`/dashboard?${query}`, fields && new URLSearchParams(fields), {
      headers,
      redirect: 'manual',
    })
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split('=')[0], cookie.split(';')[0])
    return { status: response.status, page: await response.text() }
  }
  await visit('action=sign-in', { key: opened.key })
  return { ledger: opened.gateway.ledger, visit }
}

test('a double click makes one key, which is shown focused and with its tenant', async (t) => {
  const { ledger, visit } = await signIn(t)
  const nonce = /name="nonce" value="(.+?)"/.exec((await visit('view=keys')).page)?.[1]
  const form = { nonce, tenant: 'acme', spend: '25', period: 'day', concurrency: '' }
  await Promise.all([visit('action=create-key', form), visit('action=create-key', form)])
  const [, secret] =
    /readonly autofocus value="(cm_\w+)".*?the tenant <bdi[^>]*>acme/.exec((await visit('view=keys')).page) ?? []
  t.deepEqual(await ledger.listKeys({ tenant: 'acme' }), [await ledger.authenticate(secret)])
  t.deepEqual((await ledger.getKey(secret)).limits, { spend: '25', period: 'day' })
})

test('limits are set and a tenant is erased in forms, and the last admin key comes with a warning', async (t) => {
  const { ledger, visit } = await signIn(t)
  const [admin] = await ledger.listKeys()
  t.regex((await visit(`view=keys&revoke=${admin.id}`)).page, /only admin key.*keys create/)

  const { id } = await ledger.createKey({ tenant: 'acme' })
  const refused = await visit('action=update-key', { id, concurrency: '<many>' })
  t.is(refused.status, 400)
  t.regex(refused.page, /Calls at once must be.*value="&lt;many&gt;"/s)
  await visit('action=update-tenant', { tenant: 'acme', spend: '9', period: 'month' })
  t.regex((await visit('view=keys&account=acme')).page, /Budget left.*\$9\.00/)
  t.regex((await visit('view=keys&section=tenants')).page, /\$9 a month/)
  t.is((await visit('action=erase-tenant', { tenant: 'acme', confirm: 'acne' })).status, 400)
  await visit('action=erase-tenant', { tenant: 'acme', confirm: 'acme' })
  t.deepEqual(await ledger.listKeys(), [admin])
  t.regex((await visit('view=keys&section=audit')).page, /tenant erased/)
})

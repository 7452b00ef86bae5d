import { openGateway } from '../gateway/support.ts'
import { appendAll, DAY, receipt } from '../ledger/support.ts'

export const MARKUP = `"'><img src=x onerror=alert(1)></title></select>`
/** An engine's cache count that stands nowhere else. */
export const ENGINE_COUNT = 17_431

/** A gateway with calls by two tenants. `key` is the admin's. */
export async function gatewayWithCalls(t, options = {}) {
  const opened = await openGateway(t, options)
  const { ledger } = opened.gateway
  const acme = await ledger.createKey({ tenant: 'acme', name: MARKUP })
  const rival = await ledger.createKey({ tenant: `rival${MARKUP}` })
  const time = Date.now()
  const ours = Array.from({ length: 60 }, (_, index) => receipt({ time: time - index, engine: ENGINE_COUNT }))
  ours.push(
    receipt({
      time: time - 3 * DAY,
      model: MARKUP,
      labels: { [MARKUP]: MARKUP },
      cacheRead: 0,
      missReason: 'system_changed',
      miss: { cause: 'system_changed', path: null, offset: null, lostTokens: 18_000 },
    }),
  )
  const theirs = [receipt({ time, tenant: rival.tenant, model: 'rival-model', written: 1000 })]
  await Promise.all([appendAll(ledger, ours, acme.id), appendAll(ledger, theirs, rival.id)])
  return { ...opened, ledger, acme, rival, ours, theirs }
}

export function post({ send }: any, action, fields, headers = {}) {
  const init = { key: null, redirect: 'manual', headers: { 'sec-fetch-site': 'same-origin', ...headers } }
  return send(`/dashboard?action=${action}`, new URLSearchParams(fields), init)
}

export async function signIn(site, key) {
  const cookie = (await post(site, 'sign-in', { key })).headers.get('set-cookie').split(';')[0]
  const get = (query = '', to = site) => to.send(`/dashboard?${query}`, undefined, { key: null, headers: { cookie } })
  return { cookie, get, text: async (query = '', to = site) => (await get(query, to)).text() }
}

/** A page's words. */
export const plain = (page) => page.replace(/<style>.*?<\/style>|<[^>]*>/gs, ' ').replace(/\s+/g, ' ')

import { setTimeout as sleep } from 'node:timers/promises'
import { hello, openGateway, PATHS } from '../gateway/support.ts'

export const USAGE = { prompt_tokens: 40, completion_tokens: 100, total_tokens: 140 }

/** An engine that takes a moment, and fills the output that it is allowed, up to 100 tokens. */
export async function obedient({ body }) {
  await sleep(5)
  return { content: 'Yes.', usage: { ...USAGE, completion_tokens: Math.min(100, body.max_tokens ?? 100) } }
}

/** A gateway, with helpers for its admin API. */
export async function openLimited(t, options: any = {}) {
  const opened = await openGateway(t, { engine: { script: obedient }, upstream: { cacheSalt: true }, ...options })
  const admin = async (method, path, body?, key = opened.key) => {
    const response = await opened.send(`/admin/${path}`, body, { method, key })
    return { status: response.status, ...((await response.json()) as any) }
  }
  const limitedKey = async (limits, tenant = 'acme') => (await admin('POST', 'keys', { tenant, limits })).key
  const call = async (key, fields = {}, endpoint = 'chat') => {
    const response = await opened.send(PATHS[endpoint], hello(endpoint, { max_tokens: 100, ...fields }), { key })
    return { status: response.status, headers: response.headers, text: await response.text() }
  }
  return { ...opened, admin, limitedKey, call }
}

export const times = <T>(count: number, make: (index: number) => T): T[] =>
  Array.from({ length: count }, (_, index) => make(index))
export const served = (replies) => replies.filter(({ status }) => status === 200).length

/** Asks again after a 429, as an SDK does. */
export async function patiently(ask) {
  for (;;) {
    const reply = await ask()
    if (reply.status !== 429) return reply
  }
}

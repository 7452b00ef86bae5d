import { setTimeout as sleep } from 'node:timers/promises'
import { request } from 'undici'
import { deltaFrame, startStream } from '../../support/engine.ts'

export const TOKENS_A_SECOND = 10

/** An engine that streams a token at a time until its caller goes. */
export async function endless(_, response) {
  startStream(response)
  for (; !response.destroyed; await sleep(1000 / TOKENS_A_SECOND)) response.write(deltaFrame({ content: ' word' }))
}

/** Reads a stream until it breaks, and counts the tokens that arrive. */
export async function openStream(url: string, key: string) {
  const body = JSON.stringify({
    model: 'model',
    stream: true,
    max_tokens: 2000,
    messages: [{ role: 'user', content: 'Go on.' }],
  })
  const reply = await request(`${url}/v1/chat/completions`, { method: 'POST', headers: { 'x-api-key': key }, body })
  // As an SDK would.
  if (reply.statusCode === 503) return reply.body.dump().then(() => openStream(url, key))
  if (reply.statusCode !== 200) throw new Error(await reply.body.text())
  const stream = {
    id: reply.headers['x-request-id'] as string,
    tokens: 0,
    leave: () => reply.body.destroy(),
    ended: Promise.resolve(),
  }
  const read = async () => {
    for await (const chunk of reply.body) stream.tokens += String(chunk).split(' word').length - 1
  }
  stream.ended = read().catch(() => {})
  return stream
}

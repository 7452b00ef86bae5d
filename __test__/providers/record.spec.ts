import { once } from 'node:events'
import { request } from 'node:http'
import { join } from 'node:path'
import { text as readText } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import Anthropic from '@anthropic-ai/sdk'
import test from 'ava'
import OpenAI from 'openai'
import { parseUpstream, startProxy } from '../../src/providers/fetch/proxy.ts'
import { Recorder } from '../../src/providers/fetch/recorder.ts'
import { runCli, scratchFolder, spawnCli } from '../support/cli.ts'
import { FIVE, RULES, text } from './marked.ts'
import { CLAUDE, framesFor, linesOf, MESSAGES, startProvider, WORDS } from './provider.ts'

async function proxied(t, upstream) {
  const receipts = []
  const recorder = new Recorder({
    onReceipt: (receipt) => receipts.push(receipt),
    onError: (error) => t.fail(error.message),
  })
  const proxy = await startProxy(parseUpstream(upstream), 0, recorder)
  t.teardown(async () => {
    proxy.cut()
    await proxy.close()
    await recorder.close()
  })
  const send = async (path, headers = {}, body = JSON.stringify(CLAUDE)) =>
    (await once(request(proxy.url, { method: 'POST', path, headers, agent: false }).end(body), 'response'))[0]
  return { proxy, recorder, receipts, send }
}

test('the command passes both SDKs through, prints each call, and leaves a log', async (t) => {
  const provider = await startProvider(t)
  const log = join(scratchFolder(t), 'calls.jsonl')
  const child = spawnCli(['record', '--upstream', provider.url, '--port', '0', '--log', log])
  t.teardown(() => child.kill('SIGKILL'))
  let printed = ''
  child.stdout.on('data', (piece) => {
    printed += piece
  })
  await once(child.stdout, 'data')
  const [baseURL] = /http:\/\/127\.0\.0\.1:\d+/.exec(printed)

  const claude = new Anthropic({ baseURL, apiKey: 'key' }).messages
  for (const time of ['14:32', '14:33']) {
    const system = [text(`It is 2026-07-18 ${time}.\n${RULES}`, FIVE)]
    t.like((await claude.stream({ ...CLAUDE, system }).finalMessage()).content, [{ text: WORDS }])
  }
  const openai = new OpenAI({ baseURL: `${baseURL}/v1`, apiKey: 'key' })
  t.is((await openai.responses.create({ model: 'gpt\u001b[2J', input: 'Hi' })).output_text, WORDS)
  while (printed.match(/ in, /g)?.length !== 3) await sleep(10)
  child.kill('SIGTERM')
  const [status] = await once(child, 'close')

  if (process.platform !== 'win32') t.is(status, 0)
  t.is(provider.requests[2].headers.authorization, 'Bearer key')
  t.is(printed.match(/Assumed for claude-sonnet-4-6: The anthropic preset/g).length, 1)
  t.regex(printed, /3,000 in, 2,048 read, 500 written, 40 out {2}\$0\.0051 {2}system_changed/)
  t.regex(printed, /\n {2}timestamp at system\[0\]\.text: /)
  t.false(printed.includes('\u001b'))
  t.like(linesOf(log), [{ endpoint: 'messages', usage: MESSAGES }, { endpoint: 'messages' }, { endpoint: 'responses' }])
})

test(`paths go under the upstream's own, whether or not the client repeats it`, async (t) => {
  const { url, requests } = await startProvider(t)
  const { send } = await proxied(t, `${url}/v1/`)
  for (const path of ['/v1/messages?beta=true', '/messages', '/v1x/files', '//files']) await readText(await send(path))
  t.deepEqual(
    requests.map((one) => one.url),
    ['/v1/messages?beta=true', '/v1/messages', '/v1/v1x/files', '/v1//files'],
  )
  t.true(requests.every(({ body, headers }) => body === JSON.stringify(CLAUDE) && headers.host === new URL(url).host))
})

test('a web page, another host name and an absolute target are refused', async (t) => {
  const { url, requests } = await startProvider(t)
  const { send } = await proxied(t, url)
  for (const headers of [{ origin: 'null' }, { 'sec-fetch-site': 'cross-site' }, { host: 'page.invalid' }]) {
    t.is((await send('/v1/messages', headers)).resume().statusCode, 403)
  }
  t.is((await send(`${url}/v1/messages`)).resume().statusCode, 403)
  t.is(requests.length, 0)
})

test('errors and redirects are passed on unbilled, and an upstream that hangs up is a 502', async (t) => {
  const { url } = await startProvider(t, ({ headers }, response) => {
    if (headers['x-status']) response.writeHead(Number(headers['x-status']), { location: '/elsewhere' }).end('no')
    else response.destroy()
  })
  const { send, recorder, receipts } = await proxied(t, url)
  for (const status of [307, 429]) {
    const reply = await send('/v1/messages', { 'x-status': status })
    t.deepEqual([reply.statusCode, reply.headers.location, await readText(reply)], [status, '/elsewhere', 'no'])
  }
  const reply = await send('/v1/messages')
  t.is(reply.statusCode, 502)
  t.regex(JSON.parse(await readText(reply)).error.message, /did not answer/)
  await recorder.flush()
  t.deepEqual(receipts, [])
})

test('a stream flows as it comes, and a cut on either side reaches the other', async (t) => {
  let upstream
  const { url } = await startProvider(t, (_request, response) => {
    upstream = response
    response.write(framesFor('messages')[0])
  })
  const { send, recorder, receipts } = await proxied(t, url)
  const left = await send('/v1/messages')
  await once(left, 'data')
  left.destroy()
  await once(upstream, 'close')

  const cut = await send('/v1/messages')
  await once(cut, 'data')
  upstream.destroy()
  t.is((await once(cut, 'error'))[0].code, 'ECONNRESET')
  while (receipts.length < 2) await recorder.flush()
  for (const receipt of receipts) t.like(receipt, { estimated: true, tokens: { input: 3000 } })
})

test('a bad upstream, a taken port and a log that cannot be written stop it at the start', async (t) => {
  for (const address of ['api.example.com', 'file:///tmp', 'https://u:p@example.com', 'https://example.com?key=1']) {
    t.throws(() => parseUpstream(address), { code: 'invalid_config' })
  }
  const { url } = await startProvider(t)
  const taken = await runCli(['record', '--upstream', url, '--no-log', '--port', new URL(url).port])
  const unwritable = await runCli(['record', '--upstream', url, '--port', '0', '--log', scratchFolder(t)])
  t.deepEqual([taken.status, unwritable.status], [2, 2])
  t.regex(taken.stderr + unwritable.stderr, /cannot listen on port.*cannot write the log/s)
})

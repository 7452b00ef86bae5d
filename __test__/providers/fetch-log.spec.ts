import { chmodSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import test from 'ava'
import { meterFetch } from '../../index.ts'
import { runCli, scratchFile, scratchFolder } from '../support/cli.ts'
import { CLAUDE, linesOf, MESSAGES } from './provider.ts'

const KEY = 'SECRET-of-the-header-0123'

/** Sends bodies through a `fetch` that opens no socket, and gives the log's text. */
async function logged(t, path, bodies, log = join(scratchFolder(t), 'calls.jsonl')) {
  const sent = []
  const fetch = meterFetch({
    log,
    onError: (error) => t.fail(error.message),
    fetch: async (_url, init) => sent.push(init.body) && Response.json({ usage: MESSAGES }),
  })
  const texts = bodies.map((body) => (typeof body === 'string' ? body : JSON.stringify(body)))
  const headers = { authorization: `Bearer ${KEY}` }
  const call = async (body) =>
    (await fetch(`http://127.0.0.1/v1/${path}?key=SECRET`, { method: 'POST', headers, body })).text()
  await Promise.all(texts.map(call))
  await fetch.close()
  t.deepEqual(sent, texts)
  return { log, text: readFileSync(log, 'utf8') }
}

test('a line holds the call, on one line, with its digits and key order as sent', async (t) => {
  const input = '{"id":7960607143101464576,"2":1,"1":2}'
  const body = (extra) =>
    `{\n"model": "m",${extra}\n"messages": [{"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": ${input}}]}]}`
  const { log, text } = await logged(t, 'messages', [body(''), body('"api_key": "SECRET",')])
  t.is(text.split(input).length, 3)
  const [line] = linesOf(log)
  t.deepEqual(Object.keys(line), ['endpoint', 'request', 'usage', 'time', 'replyTime', 'tenant'])
  t.true(line.replyTime >= line.time)
  t.like(line, { endpoint: 'messages', request: JSON.parse(body('')), usage: MESSAGES, tenant: 'default' })
  t.is(new Date(line.time).toISOString(), line.time)
})

test('no credential is logged, from a header, a URL or the body', async (t) => {
  const mcp = {
    type: 'mcp',
    server_url: 'https://mcp.example.com/s/SECRET/mcp',
    authorization: 'SECRET',
    headers: { 'X-Custom': 'SECRET' },
  }
  const image = (url) => ({ type: 'input_image', image_url: url })
  const body = {
    model: 'm',
    api_key: 'SECRET',
    extra_headers: { a: 'SECRET' },
    aws_secret_access_key: 'SECRET',
    mcp_servers: [
      {
        type: 'url',
        name: 'a',
        url: 'https://u:SECRET@mcp.example.com/SECRET?t=SECRET',
        authorization_token: 'SECRET',
      },
    ],
    data_sources: [{ type: 'azure_search', parameters: { authentication: { type: 'api_key', key: 'SECRET' } } }],
    tools: [
      mcp,
      { type: 'shell', environment: { network_policy: { domain_secrets: [{ name: 'a', value: 'SECRET' }] } } },
    ],
    input: [
      { type: 'additional_tools', tools: [mcp] },
      { type: 'function_call_output', call_id: 'a', output: `OPENAI_API_KEY=${KEY}` },
      { role: 'user', content: ['1', '2', '1'].map((n) => image(`https://example.com/a.png?sig=SECRET${n}`)) },
    ],
  }
  const { text } = await logged(t, 'responses', [body])
  t.notRegex(text, /SECRET/)
  const [first, second, third] = JSON.parse(text).request.input[2].content
  t.deepEqual(first, third)
  t.notDeepEqual(first, second)
})

test('schemas, arguments and plain links are prompt, and stay as they are', async (t) => {
  const schema = { type: 'object', properties: { token: { type: 'string' }, headers: { type: 'object' } } }
  const body = {
    model: 'm',
    max_tokens: 5,
    prompt_cache_key: 'k',
    tools: [
      { name: 'f', input_schema: schema },
      { type: 'function', function: { name: 'g', parameters: schema } },
    ],
    messages: [
      {
        role: 'assistant',
        content: [{ type: 'tool_use', id: 'a', name: 'f', input: { token: 'ETH', url: 'https://example.com/?q=1' } }],
      },
      { role: 'user', content: [{ type: 'image', source: { type: 'url', url: 'https://example.com/a.png' } }] },
    ],
  }
  t.deepEqual(JSON.parse((await logged(t, 'messages', [body])).text).request, body)
})

test('the file is private to its owner, and a line that was cut does not spoil the next', async (t) => {
  const existing = scratchFile(t, 'calls.jsonl', '{"endpoint":"cha')
  chmodSync(existing, 0o644)
  const bodies = Array.from({ length: 20 }, (_, n) => ({ model: `m${n}`, input: 'x'.repeat(n * 40_000) }))
  const { text } = await logged(t, 'responses', bodies, existing)
  t.deepEqual(
    text
      .trimEnd()
      .split('\n')
      .slice(1)
      .map((line) => JSON.parse(line).request),
    bodies,
  )
  const { log } = await logged(t, 'responses', bodies.slice(0, 1))
  // Windows has no such modes.
  if (process.platform !== 'win32') for (const path of [existing, log]) t.is(statSync(path).mode & 0o777, 0o600)
})

test('replay reads the log, and bills it as meterFetch did', async (t) => {
  const { log } = await logged(t, 'messages', [CLAUDE, CLAUDE])
  const { status, stdout } = await runCli(['replay', log, '--json'])
  t.is(status, 0)
  t.regex(stdout, /"0\.0102408"/)
})

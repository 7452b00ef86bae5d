import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import test from 'ava'
import { loadTokenizer } from '../../src/tokenizer/index.ts'
import { folderWith, tinyTokenizer } from './models.ts'

const COMMIT = 'c'.repeat(40)
const hash = (algorithm, text) => createHash(algorithm).update(text).digest('hex')

async function listen(t, handler) {
  const server = createServer(handler).listen(0, '127.0.0.1')
  await once(server, 'listening')
  t.teardown(() => server.close())
  return { server, url: `http://127.0.0.1:${server.address().port}` }
}

/** A hub with one model, acme/tiny, whose vocabulary is a large file on another origin; and an empty cache. */
async function startHub(t) {
  const files = { 'tokenizer.json': tinyTokenizer(), 'chat_template.jinja': '{{ 1 }}', 'model.safetensors': 'weights' }
  const hub = { files, commit: COMMIT, token: undefined, corrupt: false, requests: [], storageTokens: [] }
  const storage = await listen(t, (request, response) => {
    hub.storageTokens.push(request.headers.authorization)
    response.end(files['tokenizer.json'] + (hub.corrupt ? ' ' : ''))
  })
  const { server, url } = await listen(t, (request, response) => {
    const path = request.url.split('?')[0]
    hub.requests.push(path)
    const json = (value) => response.setHeader('content-type', 'application/json').end(JSON.stringify(value))
    if (/^\/api\/models\/acme\/tiny\/revision\/(main|refs%2Fpr%2F1)$/.test(path)) return json({ sha: hub.commit })
    if (path === `/api/models/acme/tiny/tree/${hub.commit}`) {
      const entry = ([path, text]) => ({
        path,
        oid: hash('sha1', `blob ${Buffer.byteLength(text)}\0${text}`),
        lfs: path === 'tokenizer.json' ? { oid: hash('sha256', text) } : undefined,
      })
      // One file on each page.
      const page = Number(request.url.split('?cursor=')[1] ?? 0)
      const entries = Object.entries(files).map(entry).reverse()
      if (page + 1 < entries.length) response.setHeader('link', `<${url}${path}?cursor=${page + 1}>; rel="next"`)
      return json([entries[page]])
    }
    const name = path.replace(`/acme/tiny/resolve/${hub.commit}/`, '')
    if (!(name in files)) return response.writeHead(404).end()
    if (hub.token && request.headers.authorization !== `Bearer ${hub.token}`) return response.writeHead(401).end()
    return name === 'tokenizer.json'
      ? response.writeHead(302, { location: storage.url }).end()
      : response.end(files[name])
  })
  const home = folderWith(t)
  for (const name of Object.keys(process.env))
    if (/^(HF_|HUGGINGFACE_|TRANSFORMERS_)|_proxy$/i.test(name)) delete process.env[name]
  Object.assign(process.env, { HF_HOME: home, HF_ENDPOINT: `${url}/` })
  return Object.assign(hub, { server, home, cache: join(home, 'hub/models--acme--tiny') })
}

const downloads = (hub) =>
  hub.requests.filter((path) => path.includes('/resolve/')).map((path) => path.split('/').pop())
const refused = (t, source, message) => t.throwsAsync(loadTokenizer(source), { code: 'invalid_tokenizer', message })

test.serial('a model is downloaded once, without its weights, into the layout that Python uses', async (t) => {
  const hub = await startHub(t)
  for (const source of ['acme/tiny', 'acme/tiny', 'acme/tiny@refs/pr/1']) {
    const tokenizer = await loadTokenizer(source)
    t.deepEqual([...(await tokenizer.encode('ab'))], [3])
    t.is(tokenizer.templates.default, '{{ 1 }}')
  }
  t.deepEqual(downloads(hub), ['chat_template.jinja', 'tokenizer.json'])
  t.is(readFileSync(join(hub.cache, 'refs/main'), 'utf8'), COMMIT)
  t.is(readFileSync(join(hub.cache, 'snapshots', COMMIT, 'tokenizer.json'), 'utf8'), tinyTokenizer())
  t.true(readdirSync(join(hub.cache, 'blobs')).includes(hash('sha256', tinyTokenizer())))
})

test.serial('a new commit brings only the files that changed, also to loads that run at once', async (t) => {
  const hub = await startHub(t)
  await Promise.all([1, 2, 3].map(() => loadTokenizer('acme/tiny')))
  Object.assign(hub, { commit: 'd'.repeat(40), requests: [] })
  hub.files['chat_template.jinja'] = '{{ 2 }}'
  t.is((await loadTokenizer('acme/tiny')).templates.default, '{{ 2 }}')
  t.deepEqual(downloads(hub), ['chat_template.jinja'])
})

test.serial('the cached copy serves offline, and when the hub is down', async (t) => {
  const hub = await startHub(t)
  process.env.HF_HUB_CACHE = folderWith(t)
  process.env.HF_HUB_OFFLINE = '1'
  await refused(t, 'acme/tiny', /offline mode/)
  process.env.HF_HUB_OFFLINE = '0'
  await loadTokenizer('acme/tiny')
  t.deepEqual(readdirSync(hub.home), [])

  hub.requests = []
  process.env.HF_HUB_OFFLINE = 'true'
  for (const source of ['acme/tiny', `acme/tiny@${COMMIT}`])
    t.is((await loadTokenizer(source)).templates.default, '{{ 1 }}')
  t.deepEqual(hub.requests, [])

  delete process.env.HF_HUB_OFFLINE
  hub.server.removeAllListeners('request').on('request', (request) => request.destroy())
  process.removeAllListeners('warning')
  const [[warning], tokenizer] = await Promise.all([once(process, 'warning'), loadTokenizer('acme/tiny')])
  t.regex(warning.message, /cached tokenizer of acme\/tiny/)
  t.is(tokenizer.templates.default, '{{ 1 }}')
  await refused(t, 'acme/other', /no file or folder at .*, and fetching it from the hub failed/)
})

test.serial('a gated model needs a token, which goes to the hub alone', async (t) => {
  const hub = await startHub(t)
  hub.token = 'secret'
  await refused(t, 'acme/tiny', /gated.*set HF_TOKEN/)
  writeFileSync(join(hub.home, 'token'), 'secret\n')
  process.env.HF_TOKEN = 'other'
  await refused(t, 'acme/tiny', /your token has been given access/)
  delete process.env.HF_TOKEN
  await loadTokenizer('acme/tiny')
  t.deepEqual(hub.storageTokens, [undefined])
})

test.serial('a damaged download is refused and not kept', async (t) => {
  const hub = await startHub(t)
  hub.corrupt = true
  await refused(t, 'acme/tiny', /tokenizer\.json does not match its checksum/)
  t.is(readdirSync(join(hub.cache, 'blobs')).length, 1)
  hub.corrupt = false
  await t.notThrowsAsync(loadTokenizer('acme/tiny'))
})

test.serial('a missing model, revision or tokenizer is named', async (t) => {
  const hub = await startHub(t)
  await refused(t, 'acme/other', /no such model or revision/)
  await refused(t, 'acme/tiny@v2', /no such model or revision/)
  delete hub.files['tokenizer.json']
  await refused(t, 'acme/tiny', /neither tokenizer\.json nor tiktoken\.model/)
})

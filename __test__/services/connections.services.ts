import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, copyFileSync, readFileSync, statSync } from 'node:fs'
import { createServer } from 'node:http'
import { connect } from 'node:net'
import { join } from 'node:path'
import { createServer as createTlsServer } from 'node:tls'
import test from 'ava'
import { createMeter } from '../../index.ts'
import { openLedger } from '../../src/ledger/index.ts'
import { hello, MODELS, PATHS } from '../gateway/support.ts'
import { startEngine } from '../support/engine.ts'
import { ask, handbook } from '../support/requests.ts'
import { query, startPostgres } from './support/postgres.ts'
import { findProgram, LOOPBACK, tempFolder, waitUntil } from './support/process.ts'
import { startServe } from './support/serve.ts'
import { startValkey, startValkeyCluster } from './support/valkey.ts'

/** A private CA, and a certificate from it for the loopback address. */
function certificates() {
  const folder = tempFolder('tls')
  const openssl = (line: string) =>
    execFileSync(findProgram('openssl'), line.split(' '), { cwd: folder, stdio: 'pipe' })
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1'
  openssl(`${request} -subj /CN=ca -keyout ca.key -out ca.pem`)
  openssl(
    `${request} -subj /CN=server -keyout server.key -out server.crt -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:${LOOPBACK}`,
  )
  return (name: string) => join(folder, name)
}

async function listen(t, server): Promise<number> {
  await once(server.listen(0, LOOPBACK), 'listening')
  t.teardown(() => server.close())
  return server.address().port
}

test.serial('PostgreSQL with TLS and a private CA', async (t) => {
  const [file, postgres] = [certificates(), await startPostgres()]
  t.teardown(() => postgres.stop())
  const [{ data_directory: data }] = await query(postgres.url, 'show data_directory')
  for (const name of ['server.key', 'server.crt']) {
    copyFileSync(file(name), join(data, name))
    chownSync(join(data, name), statSync(data).uid, statSync(data).gid)
  }
  for (const statement of ['alter system set ssl = on', 'select pg_reload_conf()']) await query(postgres.url, statement)
  await waitUntil('TLS', async () => (await query(postgres.url, 'show ssl'))[0].ssl === 'on')

  const url = `${postgres.url}?sslmode=require`
  await t.throwsAsync(openLedger(url, { spool: false }), { message: /private CA, add sslrootcert=/ })
  await (await openLedger(`${url}&sslrootcert=${file('ca.pem')}`, { spool: false })).close()
  process.env.PGSSLROOTCERT = file('ca.pem')
  await (await openLedger(url, { spool: false })).close()
  for (const mode of ['require', 'verify-full']) {
    process.env.PGSSLMODE = mode
    await (await openLedger(postgres.url, { spool: false })).close()
  }
  process.env.PGSSLROOTCERT = 'system'
  await t.throwsAsync(openLedger(postgres.url, { spool: false }), { message: /certificate/ })
  delete process.env.PGSSLMODE
  delete process.env.PGSSLROOTCERT

  // The system's CAs are Node's, to which a process can add only as it starts.
  const ledger = `${postgres.url}?sslrootcert=system`
  await t.throwsAsync(openLedger(ledger, { spool: false }), { message: /certificate/ })
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: file('ca.pem'), CACHEMETER_LEDGER: ledger }
  t.regex(
    String(execFileSync(process.execPath, ['dist/src/cli/main.js', 'keys', 'create', '--tenant', 'acme'], { env })),
    /^cm_/,
  )
})

test.serial('a Redis user without the dangerous commands, on one server and on a cluster', async (t) => {
  const [single, cluster] = [await startValkey(), await startValkeyCluster()]
  t.teardown(() => Promise.all([single.service.stop(), cluster.stop()]))
  process.env.CACHEMETER_SECRET = 'secret'.repeat(8)
  for (const node of [single, ...cluster.nodes]) {
    await node.call('ACL', 'SETUSER', 'meter', 'on', '>word', '~*', '+@all', '-@dangerous')
  }
  for (const { url } of [single, cluster]) {
    const meter = await createMeter({ store: url.replace('//', '//meter:word@') })
    const record = () => meter.record({ endpoint: 'chat', tenant: 'acme', body: ask(handbook(4000), 'Why?') })
    await record()
    t.like(await record(), { degraded: false, matchedTokens: 3136 })
    await meter.clear()
    await meter.close()
  }
})

test.serial('an https engine is reached through HTTPS_PROXY', async (t) => {
  const [file, engine] = [certificates(), await startEngine()]
  t.teardown(() => engine.close())
  const pipeTo = (port: number, socket) => {
    const onward = connect(port, LOOPBACK).on('error', () => {})
    socket
      .on('error', () => onward.destroy())
      .pipe(onward)
      .pipe(socket)
  }
  const identity = { key: readFileSync(file('server.key')), cert: readFileSync(file('server.crt')) }
  const tlsPort = await listen(
    t,
    createTlsServer(identity, (socket) => pipeTo(Number(new URL(engine.url).port), socket)),
  )
  const tunnels = new Set()
  const proxy = createServer().on('connect', ({ url }, socket) => {
    tunnels.add(url)
    socket.write('HTTP/1.1 200 OK\r\n\r\n')
    pipeTo(tlsPort, socket)
  })
  const through = `http://${LOOPBACK}:${await listen(t, proxy)}`
  Object.assign(process.env, {
    HTTPS_PROXY: through,
    https_proxy: through,
    NO_PROXY: '',
    no_proxy: '',
    NODE_EXTRA_CA_CERTS: file('ca.pem'),
  })

  const { url, key, service } = await startServe({
    models: MODELS,
    upstream: { urls: [`https://${LOOPBACK}:${tlsPort}/v1`] },
  })
  t.teardown(() => service.stop())
  for (const stream of [false, true]) {
    const reply = await fetch(url + PATHS.chat, {
      method: 'POST',
      headers: { 'x-api-key': key },
      body: JSON.stringify(hello('chat', { stream })),
    })
    t.regex(await reply.text(), /manager/)
  }
  t.deepEqual([...tunnels], [`${LOOPBACK}:${tlsPort}`])
})

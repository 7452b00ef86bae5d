import { once } from 'node:events'
import http, { type IncomingMessage, type ServerResponse } from 'node:http'
import https from 'node:https'
import type { AddressInfo } from 'node:net'
import { pipeline } from 'node:stream'
import { CachemeterError, messageOf } from '../../errors.ts'
import type { Exchange } from './exchange.ts'
import type { Recorder } from './recorder.ts'

export interface RecordingProxy {
  /** The base URL to give a client in place of the upstream's. */
  readonly url: string
  /** Stops listening, and waits for the calls in progress. */
  close(): Promise<void>
  /** Cuts the calls in progress. */
  cut(): void
}

type Header = [name: string, value: string]

// The side that sends must drop an idle connection first, or it may send into one that is closing.
const IDLE_UPSTREAM_MS = 4000
const IDLE_CLIENT_MS = 120_000
const LOOPBACK = '127.0.0.1'
const LOOPBACK_HOST = /^(?:127\.0\.0\.1|localhost)(?::\d+)?$/i
/** These describe one connection, and are not passed on. */
const HOP_HEADER = /^(?:connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|host)$/i

export function parseUpstream(address: string): URL {
  const url = URL.parse(address)
  const refuse = (problem: string): CachemeterError =>
    new CachemeterError('invalid_config', `--upstream ${problem}`, { param: '--upstream' })
  if (!url || !/^https?:$/.test(url.protocol))
    throw refuse('must be an http or https URL, such as https://api.anthropic.com')
  if (url.username || url.password || url.search || url.hash) {
    throw refuse('must have no user, password, query or fragment: the client sends its own')
  }
  return url
}

/**
 * Passes requests from a loopback port to one upstream, and shows them to the recorder. It uses Node's HTTP client,
 * since `fetch` adds headers, decodes replies and gives up on a reply that takes five minutes.
 */
export async function startProxy(upstream: URL, port: number, recorder: Recorder): Promise<RecordingProxy> {
  const client = upstream.protocol === 'https:' ? https : http
  const agent = new client.Agent({ keepAlive: true, timeout: IDLE_UPSTREAM_MS })
  const base = upstream.pathname.replace(/\/+$/, '')
  const open = new Set<Promise<unknown>>()

  const server = http.createServer((request, response) => {
    const { method = 'GET', url: target = '' } = request
    // A web page can reach a loopback port too, and an upstream on a private network may ask for no key.
    if (!LOOPBACK_HOST.test(request.headers.host ?? '') || isFromPage(request) || !target.startsWith('/')) {
      return answer(
        response,
        403,
        'only programs on this machine are served: use 127.0.0.1 or localhost as the base URL, not as an HTTP proxy',
      )
    }
    const path = `${target}/`.replace('?', '/').startsWith(`${base}/`) ? target : base + target
    const sent = endToEnd(request)
    const exchange = openExchange(recorder, method, upstream.origin + path, sent)
    // The reply is read on its way, so it must come in the clear.
    const headers: Header[] = exchange
      ? [...sent.filter(([name]) => !/^accept-encoding$/i.test(name)), ['Accept-Encoding', 'identity']]
      : sent
    if (request.headers['transfer-encoding']) headers.push(['Transfer-Encoding', 'chunked'])
    const options = { agent, method, path, headers: ['Host', upstream.host, ...headers.flat()] }
    relay(request, response, client.request(upstream, options), exchange)
    const closing: Promise<unknown> = new Promise((done) => response.once('close', done)).then(() =>
      open.delete(closing),
    )
    open.add(closing)
  })
  server.keepAliveTimeout = IDLE_CLIENT_MS
  server.listen(port, LOOPBACK)
  await once(server, 'listening').catch((cause) => {
    throw new CachemeterError('invalid_config', `cannot listen on port ${port}: ${messageOf(cause)}`, {
      param: '--port',
      cause,
    })
  })

  return {
    url: `http://${LOOPBACK}:${(server.address() as AddressInfo).port}${base}`,
    cut: () => server.closeAllConnections(),
    async close() {
      server.close()
      await Promise.all(open)
      server.closeAllConnections()
      await Promise.all(open)
      agent.destroy()
    },
  }
}

function isFromPage({ headers }: IncomingMessage): boolean {
  return headers.origin !== undefined || (headers['sec-fetch-site'] ?? 'none') !== 'none'
}

function openExchange(recorder: Recorder, method: string, url: string, headers: Header[]): Exchange | undefined {
  try {
    return recorder.open(method, url, headers)
  } catch (fault) {
    recorder.report(fault)
    return undefined
  }
}

function relay(
  request: IncomingMessage,
  response: ServerResponse,
  outgoing: http.ClientRequest,
  exchange: Exchange | undefined,
): void {
  const fail = (error: unknown): void => {
    if (response.headersSent) return
    exchange?.failed()
    request.unpipe(outgoing).resume()
    answer(response, 502, `the upstream did not answer: ${messageOf(error)}`)
  }
  request.pipe(outgoing)
  request.on('data', (bytes: Buffer) => exchange?.request.feed(bytes))
  request.on('end', () => exchange?.request.end(true))
  response.on('close', () => {
    if (!request.complete) exchange?.failed()
    if (!response.writableFinished) outgoing.destroy()
  })
  outgoing.on('error', fail)
  outgoing.on('response', (reply) => {
    const status = reply.statusCode ?? 502
    try {
      response.sendDate = false
      response.writeHead(status, endToEnd(reply).flat()).flushHeaders()
    } catch (error) {
      reply.destroy()
      return fail(error)
    }
    if (status >= 200 && status < 300) exchange?.answered()
    else exchange?.failed()
    pipeline(reply, response, () => exchange?.reply.end(reply.complete))
    reply.on('data', (bytes: Buffer) => exchange?.reply.feed(bytes))
  })
}

function endToEnd({ rawHeaders, headers }: IncomingMessage): Header[] {
  const named = (headers.connection ?? '').toLowerCase().split(/\s*,\s*/)
  return rawHeaders
    .flatMap((name, index): Header[] => (index % 2 === 0 ? [[name, rawHeaders[index + 1] ?? '']] : []))
    .filter(([name]) => !HOP_HEADER.test(name) && !named.includes(name.toLowerCase()))
}

/** One body that the SDKs of all three endpoints read as an error. */
function answer(response: ServerResponse, status: number, problem: string): void {
  const error = { type: status === 403 ? 'permission_error' : 'api_error', message: `cachemeter record: ${problem}` }
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify({ type: 'error', error }))
}

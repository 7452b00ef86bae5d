import type { RequestListener, ServerResponse } from 'node:http'
import { getRequestListener } from '@hono/node-server'
import type { RawReply } from '../upstream/relay/index.ts'
import { CALL_PATHS, type Calls } from './calls.ts'
import { NodeClient } from './client.ts'

/** A stream is pinged well within this time, so only a client that has stopped reading reaches it. */
const STALLED_CLIENT_MS = 120_000

/** Serves calls straight from `node:http`, which spares them a `Request`, a `Response` and two web streams. */
export function createListener(
  calls: Calls,
  fetch: (request: Request) => Response | Promise<Response>,
): RequestListener {
  const otherRoutes = getRequestListener(fetch, { overrideGlobalObjects: false })
  return (request, response) => {
    const { method, url = '' } = request
    const endpoint = method === 'POST' && CALL_PATHS.get(url.includes('?') ? url.slice(0, url.indexOf('?')) : url)
    if (!endpoint) return void otherRoutes(request, response)
    calls
      .handle(endpoint, new NodeClient(request, response))
      .then((reply) => send(response, reply, calls.draining))
      .catch(() => response.destroy())
  }
}

function send(
  response: ServerResponse,
  { status, headers, body }: RawReply,
  draining: boolean,
): Promise<void> | undefined {
  if (draining) headers.connection = 'close'
  if (typeof body !== 'string') return body.pipeTo(response.writeHead(status, headers).setTimeout(STALLED_CLIENT_MS))
  headers['content-length'] = String(Buffer.byteLength(body))
  response.writeHead(status, headers).end(body)
  return undefined
}

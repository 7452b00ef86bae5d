import type { RequestListener, ServerResponse } from 'node:http'
import { getRequestListener } from '@hono/node-server'
import type { RawReply } from '../relay/index.ts'
import { CALL_PATHS, type Calls } from './calls.ts'
import { NodeClient } from './client.ts'
import type { Cors } from './cors.ts'
import { dropRest } from './refused-bodies.ts'
import type { StalledReaders } from './stalled-readers.ts'

const UPLOAD_TIMED_OUT = 408

/** Serves calls straight from `node:http`, which spares them a `Request`, a `Response` and two web streams. */
export function createListener(
  calls: Calls,
  fetch: (request: Request) => Response | Promise<Response>,
  { readers, cors }: { readers: StalledReaders; cors: Cors | undefined },
): RequestListener {
  const otherRoutes = getRequestListener(fetch, { overrideGlobalObjects: false })
  return (request, response) => {
    const { method, url = '' } = request
    const endpoint = method === 'POST' && CALL_PATHS.get(url.includes('?') ? url.slice(0, url.indexOf('?')) : url)
    readers.watch(request.socket)
    if (!endpoint) return void otherRoutes(request, response)
    calls
      .handle(endpoint, new NodeClient(request, response))
      .then((reply) => {
        if (!request.complete) dropRest(request)
        cors?.addHeaders(reply.headers, request.headers.origin)
        return send(response, reply, calls.draining)
      })
      .catch(() => response.destroy())
  }
}

function send(
  response: ServerResponse,
  { status, headers, body }: RawReply,
  draining: boolean,
): Promise<void> | undefined {
  if (draining || status === UPLOAD_TIMED_OUT) headers.connection = 'close'
  if (typeof body !== 'string') return body.pipeTo(response.writeHead(status, headers))
  headers['content-length'] = String(Buffer.byteLength(body))
  response.writeHead(status, headers).end(body)
  return undefined
}

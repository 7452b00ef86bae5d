import type { RequestListener } from 'node:http'
import { getRequestListener } from '@hono/node-server'
import { CALL_PATHS, type Calls } from '../calls.ts'
import { NodeClient } from './client.ts'
import type { Cors } from './cors.ts'
import { NodeDownstream } from './node-downstream.ts'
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
    const downstream = new NodeDownstream(request, response, (status, headers) => {
      if (!request.complete) dropRest(request)
      cors?.addHeaders(headers, request.headers.origin)
      if (calls.draining || status === UPLOAD_TIMED_OUT) headers.connection = 'close'
    })
    calls.handle(endpoint, new NodeClient(request), downstream)
  }
}

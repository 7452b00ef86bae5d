import { once } from 'node:events'
import { createServer, type RequestListener, type Server } from 'node:http'
import type { AddressInfo } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { CachemeterError, messageOf } from '../errors.ts'

/** Above the idle timeout of common load balancers, so that they never reuse a connection just as it closes. */
const KEEP_ALIVE_MS = 75_000
const BACKLOG = 4096
const FLUSH_MS = 2000
const POLL_MS = 10

/** A `node:http` server that takes its port first and answers 503 until it is given something to serve. */
export class HttpServer {
  readonly #server: Server = createServer({ keepAliveTimeout: KEEP_ALIVE_MS }, (_request, response) =>
    response.writeHead(503, { 'content-type': 'application/json', 'retry-after': '1' }).end('{"status":"starting"}'),
  )

  /** Gives the URL that it listens on. */
  async listen(host: string, port: number): Promise<string> {
    try {
      await once(this.#server.listen({ host, port, backlog: BACKLOG }), 'listening')
    } catch (cause) {
      const taken = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE'
      const reason = taken ? 'the port is in use. Choose another with --port' : messageOf(cause)
      throw new CachemeterError('invalid_config', `cannot listen on ${host}:${port}: ${reason}`, { cause })
    }
    const bound = this.#server.address() as AddressInfo
    return `http://${bound.family === 'IPv6' ? `[${bound.address}]` : bound.address}:${bound.port}`
  }

  serve(listener: RequestListener): void {
    this.#server.removeAllListeners('request').on('request', listener)
  }

  /** Stops taking connections, and ends the rest once `drained` has resolved and their last bytes are out. */
  async close(drained?: Promise<void>): Promise<void> {
    let closed = false
    this.#server.close(() => {
      closed = true
    })
    await drained
    for (let waited = 0; !closed && waited < FLUSH_MS; waited += POLL_MS) {
      this.#server.closeIdleConnections()
      await sleep(POLL_MS)
    }
    this.#server.closeAllConnections()
  }
}

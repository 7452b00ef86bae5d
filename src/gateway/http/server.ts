import { once } from 'node:events'
import { readFile } from 'node:fs/promises'
import { createServer, type RequestListener, type Server } from 'node:http'
import { createServer as createTlsServer, Server as TlsServer } from 'node:https'
import { type AddressInfo, Server as TcpServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { createSecureContext } from 'node:tls'
import { CachemeterError, messageOf } from '../../errors.ts'

/** The paths of two PEM files. */
export interface TlsFiles {
  /** The certificate, followed by any intermediate ones. */
  cert: string
  key: string
}

/** Above the idle timeout of common load balancers, so that they never reuse a connection just as it closes. */
const KEEP_ALIVE_MS = 75_000
const BACKLOG = 4096
const FLUSH_MS = 2000
const POLL_MS = 10
/** A retiring server closes a connection that has been idle this long. A busy one ends with its next reply. */
const RETIRED_IDLE_MS = 5000

const starting: RequestListener = (_request, response) =>
  response.writeHead(503, { 'content-type': 'application/json', 'retry-after': '1' }).end('{"status":"starting"}')

/** An HTTP or HTTPS server that answers 503 until it is given something to serve. */
export class HttpServer {
  readonly #server: Server | TlsServer
  #closed: Promise<unknown> | undefined

  static async create(tls: TlsFiles | undefined): Promise<HttpServer> {
    const options = { keepAliveTimeout: KEEP_ALIVE_MS }
    return new HttpServer(tls ? createTlsServer({ ...options, ...(await readTls(tls)) }) : createServer(options))
  }

  private constructor(server: Server | TlsServer) {
    this.#server = server.on('request', starting)
  }

  /** Gives the URL that it listens on. */
  async listen(host: string, port: number): Promise<string> {
    try {
      await once(this.#server.listen({ host, port, backlog: BACKLOG }), 'listening')
    } catch (cause) {
      const taken = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE'
      const reason = taken ? 'the port is in use. Choose another with --port' : messageOf(cause)
      throw new CachemeterError('invalid_config', `cannot listen on ${host}:${port}: ${reason}`, { cause })
    }
    const { family, address, port: bound } = this.#server.address() as AddressInfo
    return `http${this.#server instanceof TlsServer ? 's' : ''}://${family === 'IPv6' ? `[${address}]` : address}:${bound}`
  }

  serve(listener: RequestListener): void {
    this.#server.removeAllListeners('request').on('request', listener)
  }

  /** Reads and checks the files. The result puts them to use for new connections. */
  async readCertificate(tls: TlsFiles | undefined): Promise<() => void> {
    const server = this.#server
    if (!tls || !(server instanceof TlsServer)) return () => {}
    const files = await readTls(tls)
    return () => server.setSecureContext(files)
  }

  /** Stops taking connections, and resolves once its own have ended. None is closed under a client that is using it. */
  async retire(): Promise<void> {
    const server = this.#server
    server.keepAliveTimeout = RETIRED_IDLE_MS
    server.prependListener('request', (_request, response) => response.setHeader('connection', 'close'))
    const idle = setTimeout(() => server.closeIdleConnections(), RETIRED_IDLE_MS)
    await this.#stopListening()
    clearTimeout(idle)
  }

  /** Stops taking connections, and ends the rest once `drained` has resolved and their last bytes are out. */
  async close(drained?: Promise<void>): Promise<void> {
    let closed = false
    this.#stopListening().then(() => {
      closed = true
    })
    this.#server.closeIdleConnections()
    await drained
    for (let waited = 0; !closed && waited < FLUSH_MS; waited += POLL_MS) {
      this.#server.closeIdleConnections()
      await sleep(POLL_MS)
    }
    this.#server.closeAllConnections()
  }

  /** An HTTP server's own `close` would also drop every connection that is between two requests. */
  #stopListening(): Promise<unknown> {
    this.#closed ??= new Promise((resolve) => TcpServer.prototype.close.call(this.#server, resolve))
    return this.#closed
  }
}

async function readTls(tls: TlsFiles): Promise<{ cert: Buffer; key: Buffer }> {
  try {
    const files = { cert: await readFile(tls.cert), key: await readFile(tls.key) }
    createSecureContext(files)
    return files
  } catch (cause) {
    const problem = `tls needs a PEM certificate (${tls.cert}) and its key (${tls.key}): ${messageOf(cause)}`
    throw new CachemeterError('invalid_config', problem, { param: 'tls', cause })
  }
}

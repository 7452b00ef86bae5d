import { Agent, type Dispatcher, EnvHttpProxyAgent, Pool } from 'undici'
import { CachemeterError } from '../errors.ts'
import { TappedClient } from '../upstream/stream-tap.ts'

const CONNECT_TIMEOUT_MS = 5000

/** The connections to engines. Those at `https` URLs go through `HTTPS_PROXY`, unless `NO_PROXY` names them. */
export function createDispatcher(): Agent {
  if (process.versions.bun) {
    throw new CachemeterError('unsupported', 'the gateway needs Node.js: Bun replaces undici, its client for engines')
  }
  const httpsProxy = process.env.https_proxy || process.env.HTTPS_PROXY
  const tapped = (origin: URL): Dispatcher => new TappedClient(origin, { timeout: CONNECT_TIMEOUT_MS })
  const factory = (origin: string | URL): Dispatcher => {
    if (!httpsProxy || !String(origin).startsWith('https:')) return new Pool(origin, { factory: tapped })
    const withScheme = httpsProxy.includes('://') ? httpsProxy : `http://${httpsProxy}`
    return new EnvHttpProxyAgent({ connectTimeout: CONNECT_TIMEOUT_MS, httpProxy: '', httpsProxy: withScheme })
  }
  return new Agent({ factory })
}

import { Agent, type Dispatcher, EnvHttpProxyAgent, Pool } from 'undici'

const CONNECT_TIMEOUT_MS = 5000

/** The connections to engines. Those at `https` URLs go through `HTTPS_PROXY`, unless `NO_PROXY` names them. */
export function createDispatcher(): Agent {
  const httpsProxy = process.env.https_proxy || process.env.HTTPS_PROXY
  const options = { connectTimeout: CONNECT_TIMEOUT_MS }
  if (!httpsProxy) return new Agent(options)
  const withScheme = httpsProxy.includes('://') ? httpsProxy : `http://${httpsProxy}`
  const factory = (origin: string | URL, poolOptions: object): Dispatcher =>
    String(origin).startsWith('https:')
      ? new EnvHttpProxyAgent({ ...options, httpProxy: '', httpsProxy: withScheme })
      : new Pool(origin, poolOptions)
  return new Agent({ ...options, factory })
}

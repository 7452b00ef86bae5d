import { execFileSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import {
  acceptsConnections,
  freePort,
  LOOPBACK,
  type Service,
  startService,
  tempFolder,
  waitUntil,
} from '../../__test__/services/support/process.ts'
import { MODEL } from './engine.ts'
import type { Destination } from './load.ts'

/** A program between the load and the engine. */
export interface Contender extends Destination {
  readonly service: Service
}

export interface GatewayChoices {
  /** A Redis URL, which needs `CACHEMETER_SECRET`. Left out: memory. */
  store?: string | undefined
  /** A PostgreSQL URL. Left out: an SQLite file in a temporary folder. */
  ledger?: string | undefined
  /** The folder that `tsc` wrote. Left out: `dist`. */
  build?: string | undefined
  /** For `keys create`, and for Node. */
  keyFlags?: readonly string[]
  nodeFlags?: readonly string[]
}

const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url))
const PORTKEY = here('../../.cache/gateway-peers/portkey/node_modules/@portkey-ai/gateway/build/start-server.js')
const LITELLM = here('../../.cache/gateway-peers/litellm/bin/litellm')
/** What it would fetch from the internet, and has a copy of. */
const LITELLM_DOWNLOADS = [
  'MODEL_COST_MAP',
  'ANTHROPIC_BETA_HEADERS',
  'AUTOROUTER_PRESETS',
  'BLOG_POSTS',
  'POLICY_TEMPLATES',
]
const START_MS = 180_000

/** `cachemeter serve` as it is shipped, with a key of a new tenant, a price and the ledger on. */
export async function startGateway(
  upstream: string,
  { store, ledger, build, keyFlags = [], nodeFlags = [] }: GatewayChoices = {},
): Promise<Contender> {
  const main = join(build ?? here('../../dist'), 'src/cli/main.js')
  const port = await freePort()
  const config = join(tempFolder('gateway'), 'config.json')
  const models = { [MODEL]: { price: { input: 3.83, output: 19.12 }, cache: { blockTokens: 256 } } }
  writeFileSync(
    config,
    JSON.stringify({
      models,
      upstream: { urls: [upstream] },
      port,
      store,
      ledger: ledger ?? 'usage.db',
      spool: 'spool',
    }),
  )
  const env = { CACHEMETER_LEDGER: '', CACHEMETER_STORE: '' }
  const service = await startService({
    program: process.execPath,
    args: [...nodeFlags, main, 'serve', '--config', config],
    env,
    ready: (output) => output.includes('"listening"'),
    stopSignal: 'SIGTERM',
    timeoutMs: START_MS,
  })
  const create = [main, 'keys', 'create', '--tenant', randomUUID(), '--config', config, ...keyFlags]
  const key = execFileSync(process.execPath, create, { env: { ...process.env, ...env }, stdio: 'pipe' })
  return { service, port, headers: { authorization: `Bearer ${key.toString().trim()}` } }
}

async function start(
  program: string,
  args: (port: number) => string[],
  headers: Contender['headers'],
  env: NodeJS.ProcessEnv = {},
): Promise<Contender> {
  const port = await freePort()
  const ready = (): Promise<boolean> => acceptsConnections(port)
  const service = await startService({
    program,
    args: args(port),
    env,
    cwd: tempFolder('proxy'),
    ready,
    timeoutMs: START_MS,
  })
  return { service, port, headers }
}

export function startBareProxy(upstream: string, manner: 'parse' | 'copy' = 'parse'): Promise<Contender> {
  return start(process.execPath, (port) => [here('bare-proxy.js'), String(port), upstream, manner], {
    authorization: 'Bearer none',
  })
}

/** Undefined until `install-peers.sh` has been run, like `startLiteLlm`. */
export async function startPortkey(upstream: string): Promise<Contender | undefined> {
  if (!existsSync(PORTKEY)) return undefined
  const headers = { authorization: 'Bearer none', 'x-portkey-provider': 'openai', 'x-portkey-custom-host': upstream }
  const args = (port: number): string[] => [
    '--import',
    here('loopback-only.js'),
    PORTKEY,
    `--port=${port}`,
    '--headless',
  ]
  return start(process.execPath, args, headers, { NODE_ENV: 'production' })
}

/** vllm-router or smg, with their cache-aware policy. They match on characters, and keep no ledger. */
export async function startRouter(name: 'vllm-router' | 'smg', upstream: string): Promise<Contender | undefined> {
  const program = here(`../../.cache/gateway-peers/routers/bin/${name}`)
  if (!existsSync(program)) return undefined
  const metrics = ['--prometheus-host', LOOPBACK, '--prometheus-port', String(await freePort())]
  const routing = ['--worker-urls', new URL(upstream).origin, '--policy', 'cache_aware', '--log-level', 'error']
  const args = (port: number): string[] => [
    ...(name === 'smg' ? ['launch'] : []),
    '--host',
    LOOPBACK,
    '--port',
    String(port),
    ...routing,
    ...metrics,
  ]
  const router = await start(program, args, {}, { HF_HUB_OFFLINE: '1' })
  const hasWorker = async (): Promise<boolean> => (await fetch(`http://${LOOPBACK}:${router.port}/readiness`)).ok
  await waitUntil(`${name} to find its worker`, hasWorker, START_MS)
  return router
}

/** One worker, as the others have, and no database. */
export async function startLiteLlm(upstream: string): Promise<Contender | undefined> {
  if (!existsSync(LITELLM)) return undefined
  const key = `sk-${randomUUID()}`
  const config = join(tempFolder('litellm'), 'config.yaml')
  const settings = {
    model_list: [
      { model_name: MODEL, litellm_params: { model: `openai/${MODEL}`, api_base: upstream, api_key: 'none' } },
    ],
    general_settings: { master_key: key },
  }
  writeFileSync(config, JSON.stringify(settings))
  const local = LITELLM_DOWNLOADS.map((name) => [`LITELLM_LOCAL_${name}`, 'True'])
  const env = {
    ...Object.fromEntries(local),
    LITELLM_TELEMETRY_DISABLED: 'true',
    LITELLM_MODE: 'PRODUCTION',
    LITELLM_LOG: 'ERROR',
  }
  const args = (port: number): string[] => ['--config', config, '--host', LOOPBACK, '--port', String(port)]
  return start(LITELLM, args, { authorization: `Bearer ${key}` }, env)
}

const MICROSECONDS_A_TICK = 10_000

/** The CPU time of all its threads so far, in microseconds. NaN where there is no /proc. */
export function cpuTime({ service }: Contender): number {
  const [user, system] = readProc(service, 'stat').split(') ')[1]?.split(' ').slice(11, 13) ?? []
  return (Number(user) + Number(system)) * MICROSECONDS_A_TICK
}

/** The most memory that it has held, in MB. */
export function peakMemory({ service }: Contender): number {
  return (Number(/VmHWM:\s*(\d+)/.exec(readProc(service, 'status'))?.[1]) * 1024) / 1e6
}

function readProc({ pid }: Service, file: string): string {
  return process.platform === 'linux' ? readFileSync(`/proc/${pid}/${file}`, 'utf8') : ''
}

// Dynamo's simulated engines, and the programs that are compared in front of them.
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { LLAMA_FOLDER } from '../../__test__/services/support/llama.ts'
import { freePort, LOOPBACK, type Service, startService, tempFolder } from '../../__test__/services/support/process.ts'
import { CACHE } from '../../__test__/services/support/python.ts'
import { startValkey } from '../../__test__/services/support/valkey.ts'

export const MODEL = 'model'
const REPLICAS = 4
const BLOCK_TOKENS = 16
const START_MS = 90_000
const MAIN = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url))
const PYTHON = process.env.DYNAMO_PYTHON ?? join(CACHE, 'gateway-peers/dynamo/bin/python')

/** Where a load sends its calls. With several URLs, it picks one at random for each call. */
export interface Front {
  readonly targets: readonly { readonly url: string; readonly keys: Readonly<Record<string, string>> }[]
  readonly services: readonly Service[]
  /** The engines' own count, where the replies hold a billed one. */
  cachedTokens?(): Promise<number>
}

export interface Engine {
  readonly origin: string
  readonly mocker: Service
  readonly frontend: Service
}

async function startDynamo(cacheTokens: number, workers: number, flags: string[]): Promise<Engine> {
  const env = {
    HOME: tempFolder('home'),
    DYN_FILE_KV: tempFolder('store'),
    HF_HUB_OFFLINE: '1',
    DO_NOT_TRACK: '1',
    OTEL_SDK_DISABLED: 'true',
    DYN_LOG: 'error',
    // smg adds fields of SGLang's to every call.
    DYN_IGNORE_OPENAI_FE_UNSUPPORTED_FIELDS: 'true',
    DYN_TCP_RPC_HOST: LOOPBACK,
    DYN_TCP_RESPONSE_STREAM_HOST: LOOPBACK,
    DYN_EVENT_PLANE_HOST: LOOPBACK,
  }
  const port = String(await freePort())
  const origin = `http://${LOOPBACK}:${port}`
  const start = (part: string, args: string[], ready: () => unknown): Promise<Service> => {
    const all = ['-m', `dynamo.${part}`, '--discovery-backend', 'file', ...args]
    return startService({ program: PYTHON, args: all, env, ready, timeoutMs: START_MS })
  }
  const model = ['--model-path', LLAMA_FOLDER, '--model-name', MODEL, '--num-workers', String(workers)]
  const blocks = String(Math.round(cacheTokens / BLOCK_TOKENS))
  const cache = ['--block-size', String(BLOCK_TOKENS), '--num-gpu-blocks-override', blocks]
  const serves = async (content = 'Hi'): Promise<boolean> => {
    const body = JSON.stringify({ model: MODEL, messages: [{ role: 'user', content }], max_tokens: 1 })
    const headers = { 'content-type': 'application/json' }
    return (await fetch(`${origin}/v1/chat/completions`, { method: 'POST', headers, body })).ok
  }
  const mocker = await start('mocker', [...model, ...cache], () => true)
  const frontend = await start('frontend', ['--http-host', LOOPBACK, '--http-port', port, ...flags], () => serves())
  // Its first long prompts are slow, which would count against whoever is measured first.
  for (let call = 0; call < 4; call++) await serves(`${call} ${'Warm up the tokenizer. '.repeat(600)}`)
  return { origin, mocker, frontend }
}

/** Under another prefix, the gateway does not find the metrics that tell the size of the cache. */
export function startEngines(cacheTokens: number, tellsCapacity: boolean): Promise<Engine[]> {
  const flags = tellsCapacity ? [] : ['--metrics-prefix', 'hidden']
  return Promise.all(Array.from({ length: REPLICAS }, () => startDynamo(cacheTokens, 1, flags)))
}

export async function startKvRouter(cacheTokens: number): Promise<Front> {
  const flags = ['--router-mode', 'kv', '--router-min-initial-workers', String(REPLICAS)]
  const { origin, mocker, frontend } = await startDynamo(cacheTokens, REPLICAS, flags)
  return { targets: [{ url: origin, keys: {} }], services: [frontend, mocker] }
}

export async function startRouter(name: 'smg' | 'vllm-router', engines: readonly Engine[]): Promise<Front> {
  const port = String(await freePort())
  const url = `http://${LOOPBACK}:${port}`
  const metrics = ['--prometheus-host', LOOPBACK, '--prometheus-port', String(await freePort())]
  const routing = [
    '--policy',
    'cache_aware',
    '--log-level',
    'error',
    '--worker-urls',
    ...engines.map(({ origin }) => origin),
  ]
  const service = await startService({
    program: join(CACHE, 'gateway-peers/routers/bin', name),
    args: [...(name === 'smg' ? ['launch'] : []), '--host', LOOPBACK, '--port', port, ...metrics, ...routing],
    env: { HOME: tempFolder('home'), HF_HUB_OFFLINE: '1' },
    ready: async () =>
      ((await (await fetch(`${url}/readiness`)).json()) as { healthy_workers: number }).healthy_workers === REPLICAS,
    timeoutMs: START_MS,
  })
  return { targets: [{ url, keys: {} }], services: [service] }
}

/** `cachemeter serve` with nothing set but the engines' URLs. Several share a Valkey. */
export async function startGateways(
  urls: readonly string[],
  count: number,
  tenants: readonly string[],
  main = MAIN,
): Promise<Front> {
  const valkey = count > 1 ? await startValkey() : undefined
  const env = {
    CACHEMETER_LEDGER: 'usage.db',
    CACHEMETER_STORE: valkey?.url ?? '',
    CACHEMETER_SECRET: 'benchmark'.repeat(8),
  }
  const startOne = async () => {
    const port = String(await freePort())
    const url = `http://${LOOPBACK}:${port}`
    const service = await startService({
      program: process.execPath,
      args: [main, 'serve', '--port', port, ...urls.flatMap((upstream) => ['--upstream', upstream])],
      env,
      cwd: tempFolder('gateway'),
      ready: (output) => output.includes('"listening"'),
      timeoutMs: START_MS,
    })
    const headers = {
      authorization: `Bearer ${/cm_\w+/.exec(service.output)?.[0]}`,
      'content-type': 'application/json',
    }
    const keys: Record<string, string> = {}
    for (const tenant of tenants) {
      const made = await fetch(`${url}/admin/keys`, { method: 'POST', headers, body: JSON.stringify({ tenant }) })
      keys[tenant] = ((await made.json()) as { key: string }).key
    }
    const cached = async (): Promise<number> => {
      const metrics = await (await fetch(`${url}/metrics`, { headers })).text()
      return Number(/^cachemeter_reported_cached_tokens_total\S* (\S+)/m.exec(metrics)?.[1] ?? 0)
    }
    return { url, keys, service, cached }
  }
  const targets = await Promise.all(Array.from({ length: count }, startOne))
  // Idle gateways take a second to find each other.
  if (valkey) await sleep(1500)
  return {
    targets,
    services: [...targets.map(({ service }) => service), ...(valkey ? [valkey.service] : [])],
    cachedTokens: async () => (await Promise.all(targets.map(({ cached }) => cached()))).reduce((a, b) => a + b),
  }
}

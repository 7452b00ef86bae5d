// Sends a few real calls to each engine, to see whether it can be billed exactly.
import { randomInt, randomUUID } from 'node:crypto'
import { messageOf } from '../errors.ts'
import { CacheMeter } from '../meter/meter.ts'
import { findModelKey, isPattern } from '../meter/model-patterns.ts'
import type { Replica } from '../scheduler/replica.ts'
import type { EngineProfile } from '../upstream/profile.ts'
import { statusError } from '../upstream/reply/error.ts'
import { ReplyReader } from '../upstream/reply/reader.ts'
import { sampleTool, says } from '../upstream/request/samples.ts'
import type { Upstream } from './catalog.ts'
import { type Check, judge, type Observation, reuses } from './diagnosis.ts'
import { Engines } from './engines.ts'
import type { GatewayLog } from './options.ts'
import type { ServedModels } from './settings.ts'

export interface EngineReport extends EngineProfile {
  readonly url: string
  readonly model: string
  readonly ok: boolean
  readonly checks: readonly Check[]
}

const WORDS =
  'time year people way day man thing life child world school state family group country hand part place case week'.split(
    ' ',
  )
/** Long enough to time, and short enough for a processor. */
const USUAL_TOKENS = 600
const MAX_REPEATS = 8
const CALL_MS = 300_000

/** One report for each replica of each model. Without `models` in the settings, an engine's first model stands for all. */
export async function examine(settings: ServedModels, log: GatewayLog): Promise<EngineReport[]> {
  const meter = await CacheMeter.open({ models: {}, store: 'memory' })
  const engines = new Engines(meter, log)
  try {
    await engines.configure(settings)
    const reports: EngineReport[] = []
    const seen = new Set<string>()
    for (const configuredAs of Object.keys(engines.catalog.models).slice(0, settings.models ? undefined : 1)) {
      const upstream = engines.catalog.upstreamOf({ configuredAs }) as Upstream
      const listed = isPattern(configuredAs) ? await upstream.listModels().catch(() => []) : [configuredAs]
      const name =
        listed.find((id) => findModelKey(Object.keys(engines.catalog.models), id) === configuredAs) ?? configuredAs
      const { cacheName } = meter.model(name)
      if (seen.has(cacheName)) continue
      seen.add(cacheName)
      const lacking = upstream.lacking(upstream.options.model ?? name) ?? []
      for (const replica of upstream.replicas) {
        if (!lacking.includes(replica.name)) reports.push(await examineReplica(meter, upstream, replica, name))
      }
    }
    return reports
  } finally {
    await engines.close(new Error('the examination is over'))
    await meter.close()
  }
}

async function examineReplica(
  meter: CacheMeter,
  upstream: Upstream,
  replica: Replica,
  name: string,
): Promise<EngineReport> {
  const model = meter.model(name)
  const { host, headers } = upstream.addressOf(replica)
  const { client } = host
  const served = upstream.options.model ?? name
  const options = { ...upstream.options, model: host.description?.models.get(served)?.sendAs ?? served }
  const { kind, version, contextTokens, blockTokens, modalities, thinks, honoursCacheSalt } = model.engine
  const send = async (tenant: string, body: object): Promise<Observation> => {
    const call = await meter.begin({ endpoint: 'chat', tenant, body: { model: name, max_tokens: 1, ...body } })
    const sentAt = performance.now()
    const answer = await client.ask(
      `${client.base}/chat/completions`,
      call.engineBody(options),
      AbortSignal.timeout(CALL_MS),
      headers,
    )
    const ms = performance.now() - sentAt
    if (answer.status !== 200) throw statusError(answer.status, answer.text, undefined)
    const reader = new ReplyReader(call.context.conversation)
    reader.read(answer.text)
    const { reported } = await call.settleWith(reader.counts, false)
    return { ms, ...reported, ownCount: call.context.ownCount }
  }

  let checks: Check[]
  try {
    const [first, second] = [randomUUID(), randomUUID()]
    // The first call may have to load the model, and shows whether it takes tools.
    const greeting = { messages: [says('user', 'Hello')] }
    const tools = [sampleTool('get_weather')]
    const takesTools = await send(randomUUID(), { ...greeting, tools }).then(Boolean, () => false)
    if (!takesTools) await send(randomUUID(), greeting)
    const length = Math.min(Math.max(USUAL_TOKENS, 2 * (blockTokens ?? 0)), (contextTokens ?? Infinity) / 2)
    const text = Array.from({ length }, () => WORDS[randomInt(WORDS.length)]).join(' ')
    const body = { messages: [says('system', text), says('user', 'Say yes.')], tools: takesTools ? tools : undefined }
    const cold = await send(first, body)
    const repeats = [await send(first, body)]
    // Behind a balancer, a prompt is reused once each of its engines has had it.
    while (repeats.length < MAX_REPEATS && !reuses(repeats.at(-1) as Observation, cold))
      repeats.push(await send(first, body))
    const otherTenant = await send(second, body)
    checks = judge({ cold, repeats, otherTenant }, model, upstream.options)
  } catch (error) {
    const fix =
      'Start the engine, and check `urls`, `model` and `apiKeyEnv` of its `upstream`. For a host that refuses unknown fields, set `cacheSalt` to false.'
    checks = [
      { name: 'answers', ok: false, found: messageOf(error) || String((error as NodeJS.ErrnoException).code), fix },
    ]
  }
  const profile = { kind, version, contextTokens, blockTokens, modalities, thinks, honoursCacheSalt }
  return { url: replica.name, model: name, ...profile, ok: checks.every(({ ok }) => ok), checks }
}

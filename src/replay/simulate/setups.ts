import { Tariff } from '../../billing/tariff.ts'
import { cacheKeysFor } from '../../cache/cache-keys.ts'
import type { Breakpoint } from '../../cache/markers.ts'
import { type BlockPolicy, type MarkerPolicy, type Policy, policySignature } from '../../cache/policy.ts'
import { presetFor } from '../../cache/presets.ts'
import { withExtendedRetention } from '../../cache/retention.ts'
import { keyRequest } from '../../meter/look-up.ts'
import type { Countable } from '../../meter/measured.ts'
import type { Model } from '../../meter/models.ts'
import { formatSeconds } from '../../misses/advice.ts'
import { markedParts, type Placement } from '../../providers/placements.ts'
import type { PromptCluster } from '../findings/clusters.ts'
import { splitAt } from '../findings/fixed-end.ts'
import type { Setup } from '../report/report.ts'
import { entryOf } from '../tally.ts'
import { SimulatedCache } from './simulated-cache.ts'
import type { SentRequest, Variant, Variants } from './variants.ts'

export interface SimulatedSetup extends Setup {
  readonly cache: SimulatedCache
}

const RIVALS = [presetFor('automatic', ''), presetFor('explicit', ''), presetFor('none', '')]
/** Those that take no knowledge of other requests. */
const FIXED_PLACEMENTS = ['system', 'newest-turn', 'system-and-turn'] as const
const AN_HOUR = 3600
/** A log may name thousands of models, of which a report shows few. */
const MAX_MODELS = 256
/** Policies that a model's provider does not offer are for curiosity, and take a further hashing of every prompt. */
const MAX_UNAVAILABLE_TOKENS = 25_000_000

/**
 * A log's text as it is, served under each policy, lifetime and placement of markers. Nearly all of that is done in the
 * first reading, while each request is at hand.
 */
export class Setups {
  readonly #variants: Variants
  readonly #setups = new Map<string, SimulatedSetup>()
  /** By model: what is tried, and in which caches. */
  readonly #rivals = new Map<string, Rival[]>()
  readonly #rivalTariffs = new WeakMap<Tariff, Map<Policy, Tariff>>()

  /** How much input each hosted model has had. */
  readonly #hostedInput = new Map<string, number>()
  readonly #isHosted: (model: string) => boolean

  constructor(variants: Variants, isHosted: (model: string) => boolean) {
    this.#isHosted = isHosted
    this.#variants = variants
  }

  /** Those that served every request of a model. */
  of(model: string): SimulatedSetup[] {
    const caches = (this.#rivals.get(model) ?? []).flatMap(({ unmarked, marked }) => [
      ...unmarked,
      ...[...marked.values()].flat(),
    ])
    return [...this.#setups.values()].filter((setup) => caches.some(({ cache }) => cache === setup.cache))
  }

  async add(request: SentRequest, asSent: Countable): Promise<void> {
    this.#dropUnavailable(request)
    for (const rival of this.#rivalsOf(request.model)) {
      const { policy } = rival.model
      // Where nothing can be cached, the keys do not matter.
      const least =
        policy.stores === 'nothing'
          ? Infinity
          : Math.max(policy.minTokens, policy.stores === 'blocks' ? policy.blockTokens : 0)
      const needsKeys = !rival.isOwn && 2 * (request.reportedInput ?? request.ownInput) >= least
      const measured = needsKeys
        ? await this.#variants.measure(request, request.conversation, rival.model, policy.preset)
        : asSent
      const variant = this.#variantOf(request, rival, measured)
      for (const { cache, policy: longer } of rival.unmarked) {
        cache.serve(request, variant, longer === policy ? undefined : keyRequest(measured, longer).cacheKeys)
      }
      for (const placement of policy.stores === 'markers' ? FIXED_PLACEMENTS : []) {
        this.#serveMarked(request, rival, measured, variant, placement)
      }
    }
  }

  /** Whether a cluster's shared prefix ends elsewhere than its system prompt, which only a second reading can mark. */
  needsSharedPrefix({ model, shape: { end }, headPath }: PromptCluster): boolean {
    const marks = this.#rivals.get(model)?.some(({ marked }) => marked.size > 0) === true
    return marks && end !== undefined && (end.split !== undefined || end.path !== headPath)
  }

  async addSharedPrefix(request: SentRequest): Promise<void> {
    const rival = this.#rivalsOf(request.model).find(({ marked }) => marked.size > 0)
    if (!rival || !this.needsSharedPrefix(request.cluster)) return
    const { end } = request.cluster.shape
    const measured = await this.#variants.measure(
      request,
      splitAt(request.conversation, end),
      rival.model,
      'shared prefix',
    )
    this.#serveMarked(request, rival, measured, this.#variantOf(request, rival, measured), 'shared-prefix', end?.path)
  }

  /** Frees the caches. Where the shared prefix is the system prompt, its bill is that of a marker there. */
  close(clusters: readonly PromptCluster[]): void {
    for (const { cache } of this.#setups.values()) cache.close()
    for (const cluster of clusters.filter((one) => !this.needsSharedPrefix(one))) {
      for (const { marked } of this.#rivals.get(cluster.model) ?? []) {
        marked.get('system')?.forEach(({ cache }, lifetime) => {
          const [bill, twin] = [cluster.bills.get(cache), marked.get('shared-prefix')?.[lifetime]]
          if (bill && twin) cluster.bills.set(twin.cache, bill)
        })
      }
    }
  }

  #dropUnavailable({ model: { name }, ownInput }: SentRequest): void {
    const before = this.#hostedInput.get(name)
    if (before === undefined) return
    this.#hostedInput.set(name, before + ownInput)
    if (before + ownInput <= MAX_UNAVAILABLE_TOKENS) return
    this.#hostedInput.delete(name)
    this.#rivals.set(name, this.#rivals.get(name)?.filter(({ isOwn }) => isOwn) ?? [])
  }

  #variantOf(request: SentRequest, { model: { policy }, isOwn }: Rival, measured: Countable): Variant {
    const tariff = isOwn ? request.tariff : this.#rivalTariff(request.tariff, policy)
    return this.#variants.count(request, keyRequest(measured, policy, []), tariff)
  }

  #serveMarked(
    request: SentRequest,
    rival: Rival,
    measured: Countable,
    variant: Variant,
    placement: Placement,
    path?: string,
  ): void {
    const { parts, sections } = measured.prompt
    const marked = markedParts(placement, parts, sections.messages[0], path)
    for (const { cache, ttl, seconds } of rival.marked.get(placement) ?? []) {
      const breakpoints = marked.map((part): Breakpoint => ({ part, ttl, seconds, path: [] }))
      cache.serve(request, variant, cacheKeysFor(variant.policy, measured.plan, parts, breakpoints))
    }
  }

  #rivalsOf(model: Model): readonly Rival[] {
    if (this.#rivals.size === MAX_MODELS) return this.#rivals.get(model.name) ?? []
    return entryOf(this.#rivals, model.name, () => {
      if (this.#isHosted(model.name)) this.#hostedInput.set(model.name, 0)
      return RIVALS.map((policy) => this.#rivalOf(model, policy))
    })
  }

  #rivalOf(own: Model, tried: Policy): Rival {
    const isOwn = tried.stores === own.policy.stores
    const model = isOwn ? own : { ...own, keySpace: `${policySignature(tried)}\n${own.name}`, policy: tried }
    const { policy } = model
    const cacheFor = (lifetime: Setup['lifetime'], placement: Setup['placement']): SimulatedCache => {
      const make = (): SimulatedSetup => ({ policy: policy.preset, lifetime, placement, cache: new SimulatedCache() })
      return entryOf(this.#setups, `${policy.preset} ${lifetime} ${placement}`, make).cache
    }
    const unmarked =
      policy.stores === 'blocks'
        ? lifetimesOf(policy).map((one) => ({ policy: one, cache: cacheFor(formatSeconds(one.ttlSeconds), null) }))
        : [{ policy, cache: cacheFor(null, policy.stores === 'markers' ? 'none' : null) }]
    const marked: Rival['marked'] = new Map()
    for (const placement of policy.stores === 'markers' ? [...FIXED_PLACEMENTS, 'shared-prefix' as const] : []) {
      const lifetimes = Object.entries((policy as MarkerPolicy).lifetimes)
      marked.set(
        placement,
        lifetimes.map(([ttl, { seconds }]) => ({ ttl, seconds, cache: cacheFor(ttl, placement) })),
      )
    }
    return { model, isOwn, unmarked, marked }
  }

  /** The model's input and output rates, with the rival's own multiples. */
  #rivalTariff(own: Tariff, rival: Policy): Tariff {
    const tariffs = entryOf(this.#rivalTariffs, own, () => new Map())
    return entryOf(
      tariffs,
      rival,
      () => new Tariff(own.rates ? { input: own.rates.input, output: own.rates.output } : undefined, rival),
    )
  }
}

/** A model under one kind of policy, with a cache for each way to use that. */
interface Rival {
  readonly model: Model
  readonly isOwn: boolean
  readonly unmarked: readonly { readonly policy: Policy; readonly cache: SimulatedCache }[]
  readonly marked: Map<Placement, { readonly ttl: string; readonly seconds: number; readonly cache: SimulatedCache }[]>
}

/** Its own, and a longer one. */
function lifetimesOf(policy: BlockPolicy): BlockPolicy[] {
  const longer = withExtendedRetention(policy) ?? { ...policy, ttlSeconds: AN_HOUR }
  return longer.ttlSeconds > policy.ttlSeconds ? [policy, longer] : [policy]
}

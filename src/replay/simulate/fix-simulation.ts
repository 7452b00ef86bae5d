import { keyRequest } from '../../meter/look-up.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { FixableFinding } from '../findings/findings.ts'
import { fixerOf } from '../fixes/apply.ts'
import type { Fix } from '../fixes/fix.ts'
import { SimulatedCache } from './simulated-cache.ts'
import type { SentRequest, Variant, Variants } from './variants.ts'

/** A further reading of a log. Each request is served with each fix added to those before it, from a cache for each. */
export class FixSimulation {
  readonly findings: readonly FixableFinding[]
  /** The log without any fix, as the first reading served it. */
  readonly asItIs: SimulatedCache
  /** One for each finding. */
  readonly steps: readonly SimulatedCache[]
  readonly #variants: Variants

  constructor(variants: Variants, asItIs: SimulatedCache, findings: readonly FixableFinding[]) {
    this.#variants = variants
    this.asItIs = asItIs
    this.findings = findings
    this.steps = findings.map(() => new SimulatedCache())
  }

  async add(request: SentRequest): Promise<void> {
    const { conversation, model, cluster } = request
    const withFixes = fixerOf(conversation, model, cluster.shape)
    const made: Fix[] = []
    let [call, variant]: [SentRequest, Variant?] = [request]
    for (const [step, { fixes }] of this.findings.entries()) {
      const fix = fixes.get(cluster)
      if (fix?.waits) call = { ...request, readLimit: undefined }
      else if (fix) {
        made.push(fix)
        variant = await this.#measure(request, withFixes(made), `fix ${step}`)
      }
      variant ??= await this.#measure(request, conversation, 'as it is')
      this.steps[step]?.serve(call, variant)
    }
  }

  async #measure(request: SentRequest, conversation: Conversation, name: string): Promise<Variant> {
    const measured = await this.#variants.measure(request, conversation, request.model, name)
    return this.#variants.count(request, keyRequest(measured))
  }

  /** The cache after so many of the fixes. */
  after(count: number): SimulatedCache {
    return this.steps[count - 1] ?? this.asItIs
  }

  close(): void {
    for (const cache of this.steps) cache.close()
  }
}

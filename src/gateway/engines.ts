import { CachemeterError, messageOf } from '../errors.ts'
import type { CacheMeter } from '../meter/meter.ts'
import type { Model } from '../meter/models.ts'
import { Catalog, type Upstream } from './catalog.ts'
import { createDispatcher } from './dispatcher.ts'
import type { GatewayLog } from './options.ts'
import type { ServedModels } from './settings.ts'

/** The engines behind a gateway, kept in step with its meter's models. */
export class Engines {
  readonly #meter: CacheMeter
  readonly #dispatcher = createDispatcher()
  readonly #log: GatewayLog
  #configuring: Promise<unknown> = Promise.resolve()
  #settings: ServedModels | undefined
  #relearning = false
  catalog: Catalog

  constructor(meter: CacheMeter, log: GatewayLog) {
    this.#meter = meter
    this.#log = log
    // Each upstream listens for dropped connections.
    this.#dispatcher.setMaxListeners(0)
    this.catalog = new Catalog({
      store: meter.services.store,
      secret: meter.services.secret,
      dispatcher: this.#dispatcher,
      log,
      onChange: () => this.#relearn(),
    })
  }

  /** All of the settings take effect, or none. The last call to be made is the one in force. */
  configure(settings: ServedModels): Promise<void> {
    const configured = this.#configuring.then(() => this.#configure(settings))
    this.#configuring = configured.catch(() => {})
    return configured
  }

  upstreamOf(model: Model): Upstream {
    const upstream = this.catalog.upstreamOf(model)
    if (upstream) return upstream
    // A reload took the model away while the request was being read.
    throw new CachemeterError('model_not_found', `model ${JSON.stringify(model.name)} is no longer served`, {
      param: 'model',
    })
  }

  /** Fails every request to an engine that is still open. */
  async close(reason: Error): Promise<void> {
    if (!this.#dispatcher.destroyed) await this.#dispatcher.destroy(reason)
    await this.#configuring
    this.catalog.release()
  }

  async #configure(settings: ServedModels): Promise<void> {
    const earlier = this.catalog
    const next = await earlier.next(settings)
    try {
      await this.#meter.configure({ models: next.models }, next.serving)
    } catch (error) {
      next.release(earlier)
      throw error
    }
    this.catalog = next
    next.arrange()
    this.#settings = structuredClone(settings)
    earlier.release(next)
    for (const [
      model,
      { kind, version, contextTokens, blockTokens, modalities, thinks, honoursCacheSalt },
    ] of next.serving) {
      const { tokenizer, template } = this.#meter.model(model)
      const exact = !tokenizer.embedded && template !== undefined
      this.#log.info(
        { model, kind, version, contextTokens, blockTokens, modalities, thinks, honoursCacheSalt, exact },
        'engine',
      )
    }
    await this.#meter.warmUp()
  }

  /** A replica that returns may be another version, or serve another model. */
  #relearn(): void {
    if (this.#relearning) return
    this.#relearning = true
    this.#configuring = this.#configuring.then(async () => {
      this.#relearning = false
      if (!this.#settings || this.#dispatcher.destroyed) return
      await this.#configure(this.#settings).catch((error) =>
        this.#log.warn({ problem: messageOf(error) }, "could not read the engine's settings"),
      )
    })
  }
}

import { CacheMeter } from '../meter/meter.ts'
import type { MeterOptions } from '../meter/options.ts'
import type { HistoryOptions } from '../misses/search/recent-requests.ts'
import { ListedModels } from './listed-models.ts'

/** A meter on the terms of `ListedModels`. */
export class ListedMeter {
  readonly meter: CacheMeter
  readonly models: ListedModels

  private constructor(meter: CacheMeter, models: ListedModels) {
    this.meter = meter
    this.models = models
  }

  static async open(settings: MeterOptions | ListedModels, history?: HistoryOptions): Promise<ListedMeter> {
    const models = settings instanceof ListedModels ? settings : await ListedModels.load(settings)
    return new ListedMeter(await CacheMeter.open(models.options, history), models)
  }
}

import { CacheMeter } from '../../meter/meter.ts'
import type { MeterOptions } from '../../meter/options.ts'

/** A meter as a long-running process has it: empty, but with its tokenizers' tables built. */
export async function openWarmMeter(options: MeterOptions): Promise<CacheMeter> {
  const meter = await CacheMeter.open(options)
  await Promise.all(meter.models().map(({ id }) => meter.model(id).tokenizer.warmUp()))
  return meter
}

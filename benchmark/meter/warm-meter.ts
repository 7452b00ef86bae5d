import { createMeter, type Meter, type MeterOptions } from 'cachemeter'

/** A meter as a long-running process has it: empty, but at full speed. */
export async function openWarmMeter(options: MeterOptions): Promise<Meter> {
  const meter = await createMeter(options)
  await meter.warmUp()
  return meter
}

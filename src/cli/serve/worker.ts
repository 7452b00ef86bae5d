import type { Instance } from './instance.ts'
import type { FromWorker, ToWorker } from './messages.ts'

/** Runs an instance as the primary says, until it is stopped or retired. */
export async function runWorker(instance: Instance, reload: () => void): Promise<void> {
  const { metrics, ledger } = instance.gateway
  const send = (message: FromWorker): Promise<unknown> => new Promise((sent) => process.send?.(message, sent))
  const scrapes = new Map<number, (text: string) => void>()
  let lastScrape = 0
  metrics.scrapeAll = () =>
    new Promise((resolve) => {
      scrapes.set(++lastScrape, resolve)
      send({ type: 'scrape', id: lastScrape })
    })

  await new Promise<void>((stop) => {
    let stops = 0
    process.on('message', async (message: ToWorker) => {
      if (message.type === 'reload') reload()
      else if (message.type === 'retire') stop(await instance.retire())
      else if (message.type === 'stop') ++stops === 1 ? stop() : instance.hurry()
      else if (message.type === 'measure') send({ type: 'measured', id: message.id, metrics: await metrics.snapshot() })
      else if (message.type === 'scraped') {
        scrapes.get(message.id)?.(message.text)
        scrapes.delete(message.id)
      }
    })
    // A terminal or a service manager signals every process, so these never count as a second signal.
    process.on('SIGTERM', () => stop()).on('SIGINT', () => stop())
    send({ type: 'ready', url: instance.url, ledger: ledger.location })
  })
  await instance.stop()
  await send({ type: 'measured', metrics: await metrics.snapshot() })
}

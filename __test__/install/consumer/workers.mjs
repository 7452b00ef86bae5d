// The main thread loads no binding until the end, so each worker that ends may be the last one to hold it.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { askTwice } from './questions.cjs'

const start = (job) => new Worker(new URL(import.meta.url), { workerData: job })
const openMeter = async () => (await import('cachemeter')).createMeter()

/** Ends a worker that is at its job, and says whether it was. */
async function endDuring(job, delayMs) {
  const worker = start(job)
  await once(worker, 'message')
  await sleep(delayMs)
  return (await worker.terminate()) === 1
}

if (isMainThread) {
  const endedBusy = []
  for (const job of ['record', 'tokenize'])
    for (const delayMs of [20, 300]) endedBusy.push(await endDuring(job, delayMs))
  const together = await Promise.all([1, 2, 3, 4].map(async () => (await once(start('ask'), 'message'))[0]))
  console.log(JSON.stringify({ endedBusy, together, afterwards: await askTwice(await openMeter()) }))
} else if (workerData === 'ask') {
  parentPort.postMessage(await askTwice(await openMeter()))
} else {
  const meter = await openMeter()
  const text = Array.from({ length: 400_000 }, (_, n) => `word${n.toString(36)}`).join(' ')
  const body = { model: 'model', messages: [{ role: 'user', content: text }] }
  parentPort.postMessage('busy')
  // A new tenant each time, so that nothing is remembered and the thread pool is always at work.
  for (let round = 0; ; round++) {
    if (workerData === 'record') await meter.record({ endpoint: 'chat', body, tenant: `${round}` })
    else await meter.tokenize({ model: 'model', text })
  }
}

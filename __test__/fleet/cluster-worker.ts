// Prints what a node:cluster worker gets when it opens a meter without a store, and with one.
import cluster from 'node:cluster'
import { openStore } from '../../src/cache/stores/open-store.ts'

if (cluster.isPrimary) cluster.fork()
else {
  const outcomes = await Promise.allSettled([undefined, 'memory'].map((setting) => openStore(setting, 1 << 20)))
  console.log(
    JSON.stringify(outcomes.map((outcome) => (outcome.status === 'rejected' ? outcome.reason.message : 'opened'))),
  )
  cluster.worker?.disconnect()
}

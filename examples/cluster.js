// The Fastify gateway in several processes. They share one index, so a hit does not depend on which one answers:
//   CACHEMETER_STORE=redis://127.0.0.1:6379 CACHEMETER_SECRET=$(openssl rand -hex 32) node examples/cluster.js
import cluster from 'node:cluster'
import { availableParallelism } from 'node:os'

if (cluster.isPrimary) {
  const workers = Number(process.env.WORKERS ?? availableParallelism())
  for (let count = 0; count < workers; count++) cluster.fork()
  // Restarting is left to whatever runs this program.
  cluster.on('exit', (_worker, status) => process.exit(status ?? 1))
} else {
  await import('./fastify.js')
}

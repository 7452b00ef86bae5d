import { compiledSuite } from './ava.config.js'

// One file at a time: each starts real servers, and some kill them.
export default async () => ({ ...(await compiledSuite('.services.ts')), concurrency: 1, timeout: '10m' })

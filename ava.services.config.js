import { base } from './ava.config.js'

// One file at a time: each starts real servers, and some kill them.
export default { ...base, files: ['__test__/services/*.services.ts'], concurrency: 1, timeout: '10m' }

import { base } from './ava.config.js'

// The timeout covers a Rust build from nothing.
export default { ...base, files: ['__test__/install/*.install.ts'], concurrency: 2, timeout: '20m' }

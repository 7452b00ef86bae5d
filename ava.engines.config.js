import { base } from './ava.config.js'

// Through `npm run test:engines`, which installs them first. An engine can take minutes to start on a processor.
export default { ...base, files: ['__test__/engines/*.engines.ts'], concurrency: 1, timeout: '30m' }

import { compileTests } from './__test__/support/compile.js'

/** For the suites of a few long files, which compile as they import. */
export const base = {
  extensions: { ts: 'module' },
  nodeArguments: ['--import=@oxc-node/core/register'],
  workerThreads: false,
}

/** For the suites of many files, which are compiled once. */
export const compiledSuite = async (suffix, environment = {}) => ({
  files: [`__test__/**/*${suffix}`],
  extensions: { ts: 'commonjs' },
  require: ['./__test__/support/run-compiled.cjs'],
  environmentVariables: { TEST_BUILD: await compileTests(suffix), ...environment },
  workerThreads: false,
})

// Node reads extra certificates as each process starts, for about 0.1 s, and these tests stay on loopback.
export default async () => ({ ...(await compiledSuite('.spec.ts', { NODE_EXTRA_CA_CERTS: '' })), timeout: '3m' })

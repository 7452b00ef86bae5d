import { compileTests } from './__test__/support/compile.js'

/** For the suites of a few long files, which compile as they import. */
export const base = {
  extensions: { ts: 'module' },
  nodeArguments: ['--import=@oxc-node/core/register'],
  workerThreads: false,
}

export default () => ({
  files: ['__test__/**/*.spec.ts'],
  extensions: { ts: 'commonjs' },
  require: ['./__test__/support/run-compiled.cjs'],
  environmentVariables: { TEST_BUILD: compileTests() },
  workerThreads: false,
  timeout: '3m',
})

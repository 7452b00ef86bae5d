import { createRequire } from 'node:module'
import type * as Binding from '#binding'
import { CachemeterError, messageOf } from '../errors.ts'

// A bundle in CommonJS has no import.meta.
const require = createRequire(import.meta.url ?? __filename)
const FROM_SOURCE =
  'install cachemeter from its git repository, which builds one and needs Rust (docs/reference/install.md there)'

/**
 * Without a binary, the first use of the binding throws and the import does not. A program can then catch the error,
 * and what needs no binary, such as `estimate` or `--help`, still works.
 */
export function loadBinding(): typeof Binding {
  try {
    return require('#binding')
  } catch (cause) {
    return new Proxy({} as typeof Binding, {
      get() {
        throw new CachemeterError('unsupported_platform', explain(cause as NodeJS.ErrnoException), { cause })
      },
    })
  }
}

function explain(failure: NodeJS.ErrnoException): string {
  // Node's own error has a code, and means that the generated loader is missing. The loader's has none.
  if (failure.code) {
    return "the native code's loader is missing. In a clone, run `npm run build`. With a bundler, keep cachemeter external (esbuild: --external:cachemeter; Next.js: serverExternalPackages)"
  }
  const platform = `${process.platform}-${process.arch}`
  // The loader chains what each place that it tried threw.
  for (let attempt = failure.cause; attempt instanceof Error; attempt = attempt.cause) {
    if (!attempt.message.startsWith('Cannot find module')) {
      return `the binary for ${platform} does not load (${messageOf(attempt)}). Install again on this machine, or ${FROM_SOURCE}`
    }
  }
  const { optionalDependencies = {} } = require('cachemeter/package.json')
  const prebuilt = Object.keys(optionalDependencies).filter((name) => name.startsWith(`cachemeter-${platform}`))
  if (prebuilt.length === 0) return `this copy has no binary for ${platform}. To get one, ${FROM_SOURCE}`
  return (
    `the binary for ${platform} is not installed. It is the optional dependency ${prebuilt.join(' or ')}: ` +
    'install again on this machine without --omit=optional, and do not copy node_modules from another kind of machine'
  )
}

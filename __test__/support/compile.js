import { mkdirSync, mkdtempSync, readdirSync, rmSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { build } from 'rolldown'

const ROOT = fileURLToPath(new URL('../..', import.meta.url))
/** Inside the package, so that its dependencies and `#binding` resolve. */
const BUILDS = join(ROOT, '.test-build')
/** What tests start as a process, through `compiled` in cli.ts. */
const SCRIPTS = [
  '__test__/fleet/cluster-worker.ts',
  '__test__/ledger/killed-migration.ts',
  '__test__/ledger/writer-process.ts',
  'scripts/config-schema.ts',
]
/** These are one file already, have files beside their code, or are what a test holds the source against. */
const EXTERNAL =
  /^(ava|cachemeter|libsql|pg|ioredis|stripe|playwright-core|gpt-tokenizer|@napi-rs|@pydantic|@opentelemetry)(\/|$)/

/** Fixtures and scripts are found beside the source, so `import.meta` must still name that. */
const locate = {
  name: 'locate',
  transform: {
    filter: { id: { exclude: /node_modules/ }, code: 'import.meta.' },
    handler(code, id) {
      const meta = { url: pathToFileURL(id), dirname: dirname(id) }
      // No line moves, so the source map stays good.
      return { code: code.replace(/import\.meta\.(url|dirname)/g, (_, key) => JSON.stringify(meta[key])), map: null }
    },
  },
}

/** Node parses a file's source map as it loads it, and a failure is looked for in our own lines. */
const unmapLibraries = {
  name: 'unmap-libraries',
  transform: { filter: { id: /node_modules/ }, handler: (code) => ({ code, map: { mappings: '' } }) },
}

const chunkOf = (name, file) => ({ name, test: (id) => resolve(id) === join(ROOT, file) })

/**
 * Bundles the tests whose names end in `suffix`, once for a whole run, into a folder that lasts as long as this process.
 * Each test file has its own process, which would otherwise spend a second or two on loading a thousand modules.
 */
export async function compileTests(suffix) {
  mkdirSync(BUILDS, { recursive: true })
  const folder = mkdtempSync(join(BUILDS, 'run-'))
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }))
  const tests = readdirSync(join(ROOT, '__test__'), { recursive: true }).filter((name) => name.endsWith(suffix))
  const files = [...tests.map((name) => join('__test__', name)), ...SCRIPTS]
  await build({
    cwd: ROOT,
    input: Object.fromEntries(files.map((file) => [file.replace(/\.ts$/, ''), join(ROOT, file)])),
    platform: 'node',
    external: EXTERNAL,
    plugins: [locate, unmapLibraries],
    preserveEntrySignatures: false,
    output: {
      dir: folder,
      comments: false,
      sourcemap: true,
      sourcemapExcludeSources: true,
      codeSplitting: { groups: [chunkOf('library', 'index.ts'), chunkOf('gateway', 'src/gateway/index.ts')] },
    },
  })
  return folder
}

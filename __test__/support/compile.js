import { execFileSync } from 'node:child_process'
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'

const ROOT = fileURLToPath(new URL('../..', import.meta.url))
/** Inside the package, so that its dependencies and `#binding` resolve. */
const BUILDS = join(ROOT, '.test-build')

/**
 * Compiles the source and the tests once for a whole run, into a folder that lasts as long as this process.
 * Loader hooks in each test file's process would more than double the cost of its imports.
 */
export function compileTests() {
  mkdirSync(BUILDS, { recursive: true })
  const folder = mkdtempSync(join(BUILDS, 'run-'))
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }))
  const tsc = ['node_modules/typescript/bin/tsc', '-p', '__test__/support/tsconfig.build.json', '--outDir', folder]
  execFileSync(process.execPath, tsc, { cwd: ROOT, stdio: 'inherit' })

  // Fixtures and scripts are found beside the source, so `import.meta` must still name that.
  for (const name of readdirSync(folder, { recursive: true }).filter((name) => name.endsWith('.js'))) {
    const code = readFileSync(join(folder, name), 'utf8')
    if (!code.includes('import.meta.')) continue
    const source = join(ROOT, name.replace(/\.js$/, '.ts'))
    const meta = { url: pathToFileURL(source), dirname: join(source, '..') }
    const located = code.replace(/import\.meta\.(url|dirname)/g, (_, key) => JSON.stringify(meta[key]))
    writeFileSync(join(folder, name), located)
  }
  return folder
}

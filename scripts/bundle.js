// Bundles the TypeScript into dist/, with the parts that it uses of the libraries in `devDependencies`.
import { readdirSync, readFileSync } from 'node:fs'
import { join, relative, resolve } from 'node:path'
import { build } from 'rolldown'

const ENTRIES = ['index', 'src/gateway/index', 'src/cli/main']
/** The benchmarks import these from dist/. */
const INTERNALS = [
  'src/cache/stores/memory-store',
  'src/misses/search/find-previous',
  'src/misses/trace',
  'src/replay/replay',
]
const PACKAGE_FOLDER = /^.*node_modules[\\/](?:@[^\\/]+[\\/])?[^\\/]+/

const readManifest = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))
const { dependencies, peerDependencies } = readManifest('.')
const installed = Object.keys({ ...dependencies, ...peerDependencies })

/** A bundled library brings its own dependencies, even one that is an optional peer of ours. */
function isExternal(id, importer = '.') {
  const isOurs = !relative('.', importer).includes('node_modules')
  return isOurs && installed.some((name) => id === name || id.startsWith(`${name}/`))
}

function noticeOf(folder) {
  const { name, version, license } = readManifest(folder)
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file))
  if (files.length === 0) throw new Error(`${name} is bundled, and has no licence file`)
  const texts = files.map((file) => readFileSync(join(folder, file), 'utf8').trim())
  return [`${name} ${version} (${license})`, ...texts].join('\n\n')
}

const notices = {
  name: 'notices',
  generateBundle(_, chunks) {
    const modules = Object.values(chunks).flatMap(({ moduleIds = [] }) => moduleIds)
    const folders = new Set(modules.flatMap((id) => PACKAGE_FOLDER.exec(relative('.', id)) ?? []))
    const parts = ['This folder holds code from the following.', ...[...folders].sort().map(noticeOf)]
    const source = `${parts.join(`\n\n${'='.repeat(80)}\n\n`)}\n`
    this.emitFile({ type: 'asset', fileName: 'THIRD-PARTY-NOTICES.txt', source })
  },
}

await build({
  input: Object.fromEntries([...ENTRIES, ...INTERNALS].map((name) => [name, `${name}.ts`])),
  platform: 'node',
  external: isExternal,
  plugins: [notices],
  preserveEntrySignatures: 'allow-extension',
  output: {
    dir: 'dist',
    cleanDir: true,
    chunkFileNames: 'chunks/[name].js',
    comments: { jsdoc: false },
    // One file for all that index.ts imports at once. Node spends more time finding and linking modules than parsing them.
    codeSplitting: { groups: [{ name: 'library', test: (id) => resolve(id) === resolve('index.ts') }] },
  },
})

import { execFileSync, spawnSync } from 'node:child_process'
import { readdirSync, readFileSync, statSync } from 'node:fs'
import { isBuiltin } from 'node:module'
import { basename, join } from 'node:path'
import test from 'ava'
import { glibcBeyondNode } from '../../scripts/release/glibc.ts'
import { ROOT } from '../../scripts/release/project.ts'
import { tempFolder } from '../services/support/process.ts'
import { BINARY_TARBALLS, MAIN_TARBALL } from './support/project.ts'

function unpack(tarball) {
  const folder = tempFolder('unpacked')
  execFileSync('tar', ['-xzf', tarball, '--strip-components=1', '-C', folder])
  const files = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((name) =>
    statSync(join(folder, name)).isFile(),
  )
  const read = (name) => readFileSync(join(folder, name))
  return { files: files.sort(), read, manifest: JSON.parse(`${read('package.json')}`), bytes: statSync(tarball).size }
}

const main = unpack(MAIN_TARBALL)
const binaries = BINARY_TARBALLS.map(unpack)

const passes = test.macro((t, program: string, ...args: string[]) => {
  const { status, stdout, stderr } = spawnSync(join(ROOT, 'node_modules/.bin', program), args, { encoding: 'utf8' })
  t.is(status, 0, stdout + stderr)
})
test('publint', passes, 'publint', '--strict', MAIN_TARBALL)
// The package is ESM, which `require` loads on every Node that it supports. The consumer's types.cts covers that.
test('are-the-types-wrong', passes, 'attw', '--profile', 'esm-only', '--no-definitely-typed', MAIN_TARBALL)

test('the package is small, and holds only what runs', (t) => {
  const expected =
    /^(dist\/(.*\.js|THIRD-PARTY-NOTICES\.txt)|native\/binding\.(cjs|d\.cts)|(index|gateway)\.d\.ts|config\.schema\.json|package\.json|README\.md|LICENSE)$/
  t.deepEqual(
    main.files.filter((name) => !expected.test(name)),
    [],
  )
  t.true(main.bytes < 1e6, `${main.bytes} bytes`)
  t.like(main.manifest, { scripts: undefined, private: undefined })
})

test('its optional dependencies are the binaries, each at its own version', (t) => {
  const packed = binaries.map(({ manifest }) => [manifest.name, main.manifest.version])
  t.deepEqual(main.manifest.optionalDependencies, Object.fromEntries(packed))
})

test('it imports every dependency, and nothing else', (t) => {
  const IMPORT =
    /(?:^(?:import|export)\b[^\n]*? from |^import |\b(?:import|require)\(\s*|import\.meta\.url\)\()['"]([@\w][^'"]*)['"]/gm
  const code = main.files
    .filter((name) => name.endsWith('.js'))
    .map((name) => `${main.read(name)}`.replace(/^\s*\*.*|\/\* \w+Ignore: true \*\//gm, ''))
  const imported = code
    .flatMap((text) => [...text.matchAll(IMPORT)].map(([, name]) => name))
    .filter((name) => !isBuiltin(name))
  const packages = new Set(imported.map((name) => /^(@[^/]+\/)?[^/]+/.exec(name)[0]))
  const { name, dependencies, peerDependencies } = main.manifest
  t.deepEqual([...packages].sort(), [name, ...Object.keys({ ...dependencies, ...peerDependencies })].sort())
})

test('its declarations name no package, and each bundled library has its notice', (t) => {
  for (const name of ['index.d.ts', 'gateway.d.ts']) t.notRegex(`${main.read(name)}`, /^import .* from '(?!node:)/m)
  const notices = `${main.read('dist/THIRD-PARTY-NOTICES.txt')}`
  for (const text of ['\nkysely 0.', '\nvalibot 1.', '\nbintrees 1.', 'Apache License\n'])
    t.true(notices.includes(text), text)
})

for (const [index, { files, read, manifest, bytes }] of binaries.entries()) {
  test(`${basename(BINARY_TARBALLS[index])} holds a binary and its notices`, (t) => {
    t.deepEqual(files, ['LICENSE', 'README.md', 'THIRD-PARTY-NOTICES.txt', manifest.main, 'package.json'])
    t.true(bytes < 8e6, `${bytes} bytes`)
    const notices = `${read('THIRD-PARTY-NOTICES.txt')}`
    for (const text of ['o200k_base', '\ntokenizers 1.', '\nnapi 3.', 'Apache License\n', 'LLVM Exceptions']) {
      t.true(notices.includes(text), text)
    }
    if (manifest.libc?.includes('glibc')) t.deepEqual(glibcBeyondNode(read(manifest.main)), [])
  })
}

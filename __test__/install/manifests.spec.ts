import { copyFileSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { NapiCli } from '@napi-rs/cli'
import test from 'ava'
import { glibcBeyondNode } from '../../scripts/release/glibc.ts'
import { manifest, ROOT } from '../../scripts/release/project.ts'
import { scratchFolder } from '../support/cli.ts'

const lock = JSON.parse(readFileSync(join(ROOT, 'package-lock.json'), 'utf8'))
const lockedWhere = (check) => Object.keys(lock.packages).filter((path) => path && check(lock.packages[path], path))

function filesUnder(folder) {
  const names = readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((name) => name.includes('.'))
  return Object.fromEntries(names.map((name) => [name, readFileSync(join(folder, name), 'utf8')]))
}

test('npm/ is what the target list generates', async (t) => {
  const cwd = scratchFolder(t)
  copyFileSync(join(ROOT, 'package.json'), join(cwd, 'package.json'))
  await new NapiCli().createNpmDirs({ cwd })
  const generated = filesUnder(join(cwd, 'npm'))
  t.is(Object.keys(generated).length, 2 * manifest.napi.targets.length)
  t.deepEqual(
    filesUnder(join(ROOT, 'npm')),
    generated,
    'Run `npm run build:npm`, and delete the folders of dropped targets.',
  )
})

test("a clone depends on no binary package, since a name that is not published can be anyone's", (t) => {
  t.is(manifest.optionalDependencies, undefined)
  t.deepEqual(
    lockedWhere((_, path) => path.includes('node_modules/cachemeter')),
    [],
  )
})

test('the lock names no registry, and no runtime dependency with an install script', (t) => {
  t.deepEqual(
    lockedWhere(({ resolved }) => resolved),
    [],
  )
  t.deepEqual(
    lockedWhere(({ hasInstallScript, dev }) => hasInstallScript && !dev),
    [],
  )
})

test("a glibc version past Node's is found, and compared as numbers", (t) => {
  const asking = (...versions) => Buffer.from(`\0${versions.map((version) => `GLIBC_${version}\0`).join('')}`)
  t.deepEqual(glibcBeyondNode(asking('2.2.5', '2.3', '2.9', '2.28')), [])
  t.deepEqual(glibcBeyondNode(asking('2.17', '2.29', '2.34', 'ABI_DT_RELR')), ['2.29', '2.34', 'ABI_DT_RELR'])
  t.throws(() => glibcBeyondNode(asking()), { message: /not a glibc build/ })
})

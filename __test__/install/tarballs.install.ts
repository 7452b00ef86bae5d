// The release workflow runs this file on every target, so it needs nothing but Node, npm, tar and release/.
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'ava'
import { manifest } from '../../scripts/release/project.ts'
import { Project, QWEN } from './support/project.ts'
import { startRegistry } from './support/registry.ts'
import { testTypes, testUses } from './support/uses.ts'

const project = new Project()
const published = new Project()
const OWN_BINARY = new RegExp(`^cachemeter-${process.platform}-${process.arch}`)

test.serial('tarballs: they install with no Rust and no scripts, and none of our names is sought', async (t) => {
  await t.throwsAsync(project.run('cargo', '--version'), { code: 'ENOENT' })
  const registry = await startRegistry(project)
  await project.installTarballs(...registry.flags)
  t.deepEqual(registry.asked, [])
  t.regex(project.binaryPackages().join(), OWN_BINARY)
  t.is((await project.npm('exec', '--no', '--', 'cachemeter', '--version')).trim(), manifest.version)
})

test.serial('tarballs: no package in the install has an install script', (t) => {
  const packages = Object.entries<any>(project.json('package-lock.json').packages)
  t.true(packages.length > 10)
  t.deepEqual(
    packages.filter(([, { hasInstallScript }]) => hasInstallScript).map(([path]) => path),
    [],
  )
})

testUses('tarballs', project)

test.serial("tarballs: the ids and keys are those of the checkout's own build", async (t) => {
  const noted = process.env.CACHEMETER_TEST_FINGERPRINT
  const own = join(import.meta.dirname, 'consumer/fingerprint.mjs')
  const expected = JSON.parse(noted ? readFileSync(noted, 'utf8') : await project.node(own, QWEN))
  t.deepEqual(JSON.parse(await project.node('fingerprint.mjs', QWEN)).models, expected.models)
})

test.serial('tarballs: the library loads no server or database code', async (t) => {
  const HEAVY =
    /^node:(https?|http2|net|sqlite)$|node_modules\/(@?hono|undici|@?libsql|kysely|pino|prom-client|commander)\/|\/src\/(gateway|ledger|cli)\/|redis-store/
  const heavyIn = async (entry) =>
    JSON.parse(await project.node('loaded.mjs', entry)).filter((name) => HEAVY.test(name.replaceAll('\\', '/')))
  t.deepEqual(await heavyIn('cachemeter'), [])
  t.notDeepEqual(await heavyIn('cachemeter/gateway'), [])
})

testTypes('tarballs', project)

test.serial("once published: `npm install cachemeter` downloads this machine's binary and no other", async (t) => {
  const registry = await startRegistry(published)
  await published.npm('install', '--ignore-scripts', ...registry.flags, 'cachemeter')
  t.is(published.binaryPackages().length, 1)
  t.regex(published.binaryPackages()[0], OWN_BINARY)
  t.deepEqual(JSON.parse(await published.node('import.mjs')).cached, [0, 3136])
})

test.serial('without a binary that works, the error says why and what to do', async (t) => {
  const fails = async (message, ...args) => {
    const failure = JSON.parse(await published.node('failure.mjs', ...args))
    t.like(failure, { ours: true, code: 'unsupported_platform' })
    t.regex(failure.message, message)
  }
  await fails(/no binary for freebsd-.*git repository.*Rust/, 'freebsd')

  const [name] = published.binaryPackages()
  const folder = join(published.folder, 'node_modules', name)
  writeFileSync(join(folder, published.json(`node_modules/${name}/package.json`).main), 'not a library')
  await fails(/does not load \(.+\)\. Install again/s)

  rmSync(folder, { recursive: true })
  await fails(new RegExp(`is not installed.*${name}.*--omit=optional`))
  const cachemeter = (...args) => published.npm('exec', '--no', '--', 'cachemeter', ...args)
  t.regex(await cachemeter('--help'), /replay/)
  await t.throwsAsync(cachemeter('replay', 'log.jsonl'), { code: 2, message: /--omit=optional/ })

  rmSync(join(published.installed, 'native'), { recursive: true })
  await fails(/npm run build.*bundler/)
})

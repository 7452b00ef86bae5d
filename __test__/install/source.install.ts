// A git URL installs the last commit, so what is not committed is not tested that way.
import { cpSync, existsSync } from 'node:fs'
import { basename, join } from 'node:path'
import { pathToFileURL } from 'node:url'
import test from 'ava'
import { ROOT } from '../../scripts/release/project.ts'
import { tempFolder } from '../services/support/process.ts'
import { Project } from './support/project.ts'
import { testTypes, testUses } from './support/uses.ts'

const project = new Project({ rust: true })

// A copy of the checkout's compiled dependencies saves minutes. Our own crates are newer than it, and are built again.
const compiled = join(ROOT, 'target')
if (existsSync(compiled)) {
  const filter = (path) => !['cross', 'prebuilt', 'debug', 'napi-rs'].includes(basename(path))
  project.env.CARGO_TARGET_DIR = tempFolder('target')
  cpSync(compiled, project.env.CARGO_TARGET_DIR, { recursive: true, preserveTimestamps: true, filter })
}

test.serial('git URL: it builds from source, and names no binary package', async (t) => {
  await project.npm('install', `git+${pathToFileURL(ROOT).href.replace(/\/$/, '')}`)
  t.notRegex(JSON.stringify(project.json('package-lock.json').packages), /"(node_modules\/)?cachemeter-\w+-\w+(-\w+)?"/)
  t.deepEqual(project.binaryPackages(), [])
})

test.serial("`npm pack` gives one tarball with this machine's binary, which installs with no Rust", async (t) => {
  const packed = new Project()
  const [{ filename }] = JSON.parse(await packed.npm('pack', '--json', ROOT))
  await packed.npm('install', '--ignore-scripts', `./${filename}`)
  t.like(JSON.parse(await packed.node('import.mjs')), { cached: [0, 3136], health: 'ok' })
})

testUses('git URL', project)
testTypes('git URL', project)

// Packs the built package, and each binary in target/prebuilt, into release/. With --all, a missing target is an error.
import { execSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, relative } from 'node:path'
import { parseArgs } from 'node:util'
import { glibcBeyondNode, NODE_GLIBC } from './glibc.ts'
import { thirdPartyNotices } from './notices.ts'
import { BINARIES, fail, type Manifest, manifest, ROOT, TARBALLS, TARGETS, type Target } from './project.ts'

const NOTICES = 'THIRD-PARTY-NOTICES.txt'

/** `files` maps each name in the package to its source. */
function pack(contents: Manifest, files: Record<string, string>, destination: string, notices?: string): void {
  const stage = mkdtempSync(join(tmpdir(), 'cachemeter-pack-'))
  try {
    for (const [name, source] of Object.entries(files)) cpSync(source, join(stage, name), { recursive: true })
    if (notices) writeFileSync(join(stage, NOTICES), notices)
    writeFileSync(join(stage, 'package.json'), `${JSON.stringify({ ...contents, ...repository() }, null, 2)}\n`)
    const name = execSync('npm pack --loglevel=error', { cwd: stage, encoding: 'utf8' }).trim()
    const tarball = join(destination, name)
    mkdirSync(destination, { recursive: true })
    cpSync(join(stage, name), tarball)
    console.log(`${relative(ROOT, tarball)}  ${(statSync(tarball).size / 1e6).toFixed(2)} MB`)
  } finally {
    rmSync(stage, { recursive: true })
  }
}

/** The registry accepts provenance only if this names the repository that the workflow ran in. */
function repository(): object {
  const { GITHUB_SERVER_URL: server, GITHUB_REPOSITORY: name } = process.env
  return server && name ? { repository: { type: 'git', url: `git+${server}/${name}.git` } } : {}
}

function packBinary(target: Target): void {
  const [folder, binary] = [join(ROOT, 'npm', target.name), join(BINARIES, target.fileName)]
  const own: Manifest = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))
  if (own.version !== manifest.version) fail('npm/ is out of date. Run: npm run build:npm')
  const tooNew = target.libc === 'glibc' ? glibcBeyondNode(readFileSync(binary)) : []
  if (tooNew.length > 0) fail(`${target.fileName} asks for glibc ${tooNew.join(', ')}, and Node for ${NODE_GLIBC}`)
  const files = { [target.fileName]: binary, 'README.md': join(folder, 'README.md'), LICENSE: join(ROOT, 'LICENSE') }
  pack({ ...own, files: [...own.files, NOTICES] }, files, join(TARBALLS, 'binaries'), thirdPartyNotices(target))
}

/**
 * The binaries become dependencies only here, and only those that were packed. Named in the repository's own manifest,
 * they would be sought on the registry, where a name that is not published yet can be anyone's.
 */
function packMain(targets: readonly Target[]): void {
  const { private: _private, scripts: _scripts, devDependencies: _devDependencies, ...published } = manifest
  const files = manifest.files.filter((name) => !name.endsWith('.node'))
  const optionalDependencies = Object.fromEntries(targets.map(({ packageName }) => [packageName, manifest.version]))
  const sources = [...files, 'README.md', 'LICENSE'].map((name) => [name, join(ROOT, name)])
  pack({ ...published, files, optionalDependencies }, Object.fromEntries(sources), TARBALLS)
}

const { values } = parseArgs({ options: { all: { type: 'boolean' } } })
const built = TARGETS.filter(({ fileName }) => existsSync(join(BINARIES, fileName)))
const missing = TARGETS.filter((target) => !built.includes(target)).map(({ name }) => name)
if (built.length === 0) fail('there is no binary to pack. Run: npm run pack:all')
if (values.all && missing.length > 0) fail(`there is no binary for ${missing.join(', ')}`)

rmSync(TARBALLS, { recursive: true, force: true })
for (const target of built) packBinary(target)
packMain(built)

import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { parseTriple } from '@napi-rs/cli'

export const ROOT: string = fileURLToPath(new URL('../..', import.meta.url))
/** Release builds stay apart from `native/`, so that neither kind of build makes the other stale. */
export const BINARIES: string = join(ROOT, 'target/prebuilt')
export const TARBALLS: string = join(ROOT, 'release')
/** What `tools.sh` installs. */
export const TOOLS: string = join(ROOT, '.cache/tools')

export interface Manifest {
  name: string
  version: string
  files: string[]
  napi: { binaryName: string; targets: string[] }
  [field: string]: unknown
}

export const manifest: Manifest = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'))

export interface Target {
  /** Rust's name, such as `x86_64-unknown-linux-gnu`. */
  triple: string
  /** napi-rs's name and the folder in `npm/`, such as `linux-x64-gnu`. */
  name: string
  os: string
  cpu: string
  libc: 'glibc' | 'musl' | undefined
  packageName: string
  fileName: string
}

export const TARGETS: readonly Target[] = manifest.napi.targets.map((triple) => {
  const { platformArchABI: name, platform: os, arch: cpu, abi } = parseTriple(triple)
  const libc = os !== 'linux' ? undefined : abi === 'musl' ? 'musl' : 'glibc'
  const [packageName, fileName] = [`${manifest.name}-${name}`, `${manifest.napi.binaryName}.${name}.node`]
  return { triple, name, os, cpu, libc, packageName, fileName }
})

export function fail(message: string): never {
  console.error(`cachemeter: ${message}`)
  process.exit(1)
}

/** The targets of these names, in either spelling. */
export function targetsNamed(names: readonly string[]): Target[] {
  return names.map(
    (name) =>
      TARGETS.find((target) => target.name === name || target.triple === name) ??
      fail(`${name} is no target. Choose from ${TARGETS.map((target) => target.name).join(', ')}`),
  )
}

import { spawnSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { NapiCli } from '@napi-rs/cli'
import { NODE_GLIBC } from './glibc.ts'
import { BINARIES, ROOT, type Target, TOOLS } from './project.ts'

/** Puts the toolchain of `tools.sh` before the machine's own. Without it, this changes nothing. */
export function preferInstalledTools(): void {
  process.env.PATH = [join(TOOLS, 'rust/bin'), join(TOOLS, 'zigbuild/bin'), process.env.PATH].join(delimiter)
}

/** A plain Linux build would ask for the glibc of the machine that made it, so those always go through zig. */
function linksWithZig({ os }: Target): boolean {
  return os === 'linux' || os !== process.platform
}

function outputOf(program: string, ...args: string[]): string | undefined {
  const { status, stdout } = spawnSync(program, args, { encoding: 'utf8' })
  return status === 0 ? stdout.trim() : undefined
}

/** Why this machine cannot build the target, if it cannot. */
export function obstacleTo(target: Target): string | undefined {
  if (target.os === 'win32' && process.platform !== 'win32') return "it needs Microsoft's linker, on Windows"
  const libraries = outputOf('rustc', '--print', 'target-libdir', '--target', target.triple)
  if (libraries === undefined) return 'rustc is not on the PATH'
  if (!existsSync(libraries)) return `Rust's standard library for ${target.triple} is not installed`
  if (linksWithZig(target) && !(outputOf('zig', 'version') && outputOf('cargo-zigbuild', '--version'))) {
    return 'it needs zig and cargo-zigbuild, which scripts/release/tools.sh installs'
  }
  return undefined
}

export async function buildBinary(target: Target): Promise<void> {
  const { task } = await new NapiCli().build({
    cwd: ROOT,
    manifestPath: 'crates/binding/Cargo.toml',
    target: target.libc === 'glibc' ? `${target.triple}.${NODE_GLIBC}` : target.triple,
    crossCompile: linksWithZig(target),
    platform: true,
    release: true,
    targetDir: join(ROOT, 'target/cross'),
    outputDir: BINARIES,
    jsBinding: 'binding.cjs',
    dts: 'binding.d.cts',
    cargoOptions: ['--locked'],
  })
  await task
}

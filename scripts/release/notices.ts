import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { ROOT, type Target } from './project.ts'

interface Crate {
  name: string
  version: string
  license: string | null
  authors: string[]
  repository: string | null
  /** Null for this project's own crates. */
  source: string | null
  manifest_path: string
}

const LICENSE_FILE = /^(licen[cs]e|unlicense|copying|copyright|notice)/i
const RULE = `\n\n${'='.repeat(80)}\n\n`
const MIT_TERMS = readFileSync(join(ROOT, 'LICENSE'), 'utf8')
  .replace(/^.*?(?=Permission is hereby)/s, '')
  .trim()

/** What is in the binary without being a crate. */
const BEYOND_CRATES = [
  ['The o200k_base vocabulary, from tiktoken (https://github.com/openai/tiktoken)', '2022 OpenAI, Shantanu Jain'],
  ["Rust's standard library (https://github.com/rust-lang/rust)", 'The Rust Project Contributors'],
  ["Zig's runtime support, in binaries linked with Zig (https://ziglang.org)", 'Zig contributors'],
].map(([what, holder]) => `${what}\n\nCopyright (c) ${holder}\n\n${MIT_TERMS}`)
const UNWINDER =
  "LLVM's libunwind, in Linux binaries (https://llvm.org)\n\n" +
  'Licensed under Apache-2.0 WITH LLVM-exception, whose terms are printed in this file.'

function cargo(...args: string[]): string {
  return execFileSync('cargo', [...args, '--locked', '--quiet'], { cwd: ROOT, encoding: 'utf8', maxBuffer: 1 << 26 })
}

/** `cargo metadata` also lists what no enabled feature needs, so `cargo tree` chooses among them. */
function linkedCrates({ triple }: Target): Crate[] {
  const linked = ['--package', 'cachemeter-binding', '--edges', 'normal,no-proc-macro', '--target', triple]
  const names = new Set(cargo('tree', ...linked, '--prefix', 'none').match(/^\S+ v\S+/gm))
  const { packages } = JSON.parse(cargo('metadata', '--format-version', '1', '--filter-platform', triple))
  return (packages as Crate[]).filter(({ name, version, source }) => source && names.has(`${name} v${version}`))
}

function licenseTexts({ name, license, authors, manifest_path }: Crate): string[] {
  const files = readdirSync(dirname(manifest_path), { withFileTypes: true })
    .filter((entry) => entry.isFile() && LICENSE_FILE.test(entry.name))
    .map((entry) => readFileSync(join(dirname(manifest_path), entry.name), 'utf8').trim())
  if (files.length > 0) return files
  const copyright = `Copyright (c) ${authors.join(', ') || `the authors of ${name}`}`
  const choices = license?.includes(' AND ') ? [] : (license?.split(/ OR |\//) ?? [])
  if (choices.includes('MIT')) return [`${copyright}\n\n${MIT_TERMS}`]
  if (choices.includes('Apache-2.0')) {
    return [`${copyright}\n\nLicensed under Apache-2.0, whose terms are printed in this file.`]
  }
  throw new Error(`the crate ${name} has no licence file, and the text of its licence (${license}) is not known here`)
}

/** The licence of everything in a target's binary. Crates that share a text are listed above one copy of it. */
export function thirdPartyNotices(target: Target): string {
  const cratesByText = new Map<string, string[]>()
  for (const crate of linkedCrates(target)) {
    const heading = `${crate.name} ${crate.version} (${crate.license}) ${crate.repository ?? ''}`.trim()
    for (const text of licenseTexts(crate)) cratesByText.set(text, [...(cratesByText.get(text) ?? []), heading])
  }
  const crates = [...cratesByText].map(([text, headings]) => `${headings.join('\n')}\n\n${text}`)
  return `${[`${target.fileName} is built from the following.`, ...BEYOND_CRATES, UNWINDER, ...crates].join(RULE)}\n`
}

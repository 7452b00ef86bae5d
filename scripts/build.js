// Installs and builds whatever is missing or out of date. It is JavaScript because it runs before anything is installed.
import { execSync, spawnSync } from 'node:child_process'
import { existsSync, readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

process.chdir(fileURLToPath(new URL('..', import.meta.url)))
// `npm install --global FOLDER` passes these on, and the npm commands below would then act on the global packages.
for (const name of ['npm_config_global', 'npm_config_location']) delete process.env[name]

/**
 * When the newest file at or under these paths changed; 0 if there is none.
 * @param {string[]} paths
 * @returns {number}
 */
function newest(paths) {
  const times = paths.filter(existsSync).map((path) => {
    const stats = statSync(path)
    return stats.isDirectory() ? newest(readdirSync(path).map((name) => join(path, name))) : stats.mtimeMs
  })
  return Math.max(0, ...times)
}

/**
 * Its output goes to standard error, which leaves standard output to the command that follows the build.
 * @param {string} purpose
 * @param {string} command
 */
function run(purpose, command) {
  console.error(`cachemeter: ${purpose}`)
  if (spawnSync(command, { shell: true, stdio: ['ignore', 2, 2] }).status !== 0) process.exit(1)
}

function requireRust() {
  try {
    execSync('cargo --version', { stdio: 'ignore' })
  } catch {
    console.error('cachemeter: building from source needs Rust 1.94 or later. Get it from https://rustup.rs')
    process.exit(1)
  }
}

const nativeIsStale = newest(['crates', 'Cargo.toml', 'Cargo.lock']) > newest(['native'])
if (nativeIsStale) requireRust()

// Before `prepare`, npm has just installed everything, unless another project is installing this folder by its path.
const mustInstall =
  process.env.npm_lifecycle_event === 'prepare'
    ? !existsSync('node_modules/@napi-rs/cli')
    : newest(['package-lock.json']) > newest(['node_modules/.package-lock.json'])
if (mustInstall) run('installing dependencies', 'npm ci --include=dev --include=optional --ignore-scripts')
if (nativeIsStale)
  run('compiling the Rust code, which takes a few minutes the first time', 'npm run --silent build:native')
if (newest(['src', 'index.ts', 'tsconfig.json', 'package-lock.json', 'scripts/bundle.js']) > newest(['dist']))
  run('compiling the TypeScript', 'npm run --silent build:ts')

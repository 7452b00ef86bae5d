// Prints the release workflow's matrix: each target, with the GitHub runner that can run its binary.
import { fail, TARGETS } from './project.ts'

const RUNNERS: Record<string, string> = {
  'linux-x64': 'ubuntu-24.04',
  'linux-arm64': 'ubuntu-24.04-arm',
  'darwin-x64': 'macos-15-intel',
  'darwin-arm64': 'macos-15',
  'win32-x64': 'windows-2025',
}

const runnerFor = (platform: string): string => RUNNERS[platform] ?? fail(`no runner is known for ${platform}`)
console.log(JSON.stringify(TARGETS.map((target) => ({ ...target, runner: runnerFor(`${target.os}-${target.cpu}`) }))))

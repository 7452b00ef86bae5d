import { existsSync, readdirSync, statSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { LogFile, STANDARD_INPUT, unreadable } from './file.ts'
import type { LeftOutCounts } from './left-out.ts'

/** Claude Code keeps what its tools printed and edited here, and any of that may look like a log. */
const NO_LOGS = ['tool-results', 'file-history', 'paste-cache']

/** The files that paths name, with all that are under a folder. One that is reached twice is given once. */
export function filesOf(paths: readonly string[], leftOut: LeftOutCounts): LogFile[] {
  const files: LogFile[] = []
  const seen = new Set<string>()
  // Waiting for the thread pool would take several times as long as each of these calls.
  function add(path: string, inFolder: boolean, holdsLogs: boolean): void {
    const stats = orUnreadable(path, () => statSync(path, { bigint: true, throwIfNoEntry: !inFolder }))
    if (!stats || (inFolder && !stats.isFile() && !stats.isDirectory())) return
    // Some file systems number no file.
    const identity = stats.ino === 0n ? path : `${stats.dev} ${stats.ino}`
    if (seen.has(identity)) {
      leftOut.add('repeated_file')
      return
    }
    seen.add(identity)
    if (stats.isDirectory()) {
      for (const name of orUnreadable(path, () => readdirSync(path)).sort()) {
        if (!name.startsWith('.')) add(join(path, name), true, holdsLogs && !NO_LOGS.includes(name))
      }
    } else if (holdsLogs) files.push(new LogFile(path, stats.isFile() ? Number(stats.size) : undefined, inFolder))
    else leftOut.add('tool_file')
  }
  for (const path of paths) {
    if (path === STANDARD_INPUT) files.push(new LogFile(path, undefined))
    else add(path, false, true)
  }
  return files
}

function orUnreadable<T>(path: string, read: () => T): T {
  try {
    return read()
  } catch (cause) {
    throw unreadable(path, cause)
  }
}

/** Where Claude Code and Codex keep their logs, of the places that exist. */
export function agentFolders(home: string = homedir(), env: NodeJS.ProcessEnv = process.env): string[] {
  const { CLAUDE_CONFIG_DIR, CODEX_HOME, XDG_CONFIG_HOME } = env
  const claude = CLAUDE_CONFIG_DIR
    ? CLAUDE_CONFIG_DIR.split(',').map((folder) => folder.trim())
    : [join(home, '.claude'), join(XDG_CONFIG_HOME || join(home, '.config'), 'claude')]
  const codex = CODEX_HOME || join(home, '.codex')
  const folders = claude.map((folder) => join(folder, 'projects'))
  return [...folders, join(codex, 'sessions'), join(codex, 'archived_sessions')].filter(existsSync)
}

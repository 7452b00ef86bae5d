import { existsSync, readFileSync, readlinkSync } from 'node:fs'
import { hostname, networkInterfaces } from 'node:os'
import { type Clock, systemClock } from '../../clock.ts'
import { connect, createPrivately } from '../database/sqlite/connect.ts'
import { Spool } from './spool.ts'

/** All that a ledger needs of the process and the machine that it runs on. */
export interface LedgerHost {
  readonly clock: Clock
  readonly pid: number
  /** Equal only where process ids mean the same. */
  machine(): string
  hasExited(pid: number): boolean
  openSpool(path: string, create: boolean): Promise<Spool>
}

export const thisHost: LedgerHost = {
  clock: systemClock,
  pid: process.pid,

  // Containers share a kernel, and may share a host name.
  machine() {
    try {
      return `${hostname()} ${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()} ${readlinkSync('/proc/self/ns/pid')}`
    } catch {
      return `${hostname()} ${Object.values(networkInterfaces())
        .flatMap((addresses) => addresses?.[0]?.mac ?? [])
        .sort()}`
    }
  },

  hasExited(pid) {
    try {
      process.kill(pid, 0)
      return false
    } catch (error) {
      return (error as NodeJS.ErrnoException).code === 'ESRCH'
    }
  },

  async openSpool(path, create) {
    if (create) createPrivately(path)
    else if (!existsSync(path)) throw new Error(`there is no spool at ${path}`)
    return Spool.open(connect(path), path)
  },
}

import { CachemeterError } from '../errors.ts'

const DAY_MS = 86_400_000

/** The days of one time zone. */
export class Calendar {
  readonly timeZone: string
  readonly #format: Intl.DateTimeFormat
  /** The day that was last asked for, and a stretch of time within it. */
  #last = { day: '', from: 0, until: 0 }

  /** `timeZone` is an IANA name. If omitted, the machine's own. */
  constructor(timeZone?: string) {
    try {
      this.#format = new Intl.DateTimeFormat('en-US', { timeZone, timeZoneName: 'longOffset' })
    } catch (cause) {
      const message = `${JSON.stringify(timeZone)} is not a time zone; give one such as Europe/Berlin or UTC`
      throw new CachemeterError('invalid_request', message, { param: 'timeZone', cause })
    }
    this.timeZone = this.#format.resolvedOptions().timeZone ?? 'UTC'
  }

  /** Such as `2026-07-18`. */
  dayOf(at: number): string {
    if (at < this.#last.from || at >= this.#last.until) {
      const offset = this.#offsetAt(at)
      const midnight = (Math.floor((at + offset) / DAY_MS) + 1) * DAY_MS - offset
      // On a day when the clocks change, each call is looked up until they have.
      const until = this.#offsetAt(midnight - 1) === offset ? midnight : at
      this.#last = { day: isoDay(at + offset), from: at, until }
    }
    return this.#last.day
  }

  /** The instant at which this zone's clocks show what UTC's show at `wallTime`. */
  instantOf(wallTime: number): number {
    const [before, after] = [this.#offsetAt(wallTime - DAY_MS), this.#offsetAt(wallTime + DAY_MS)]
    // A time that a change of the clocks skips or repeats goes by the offset before the change.
    const isAfter = this.#offsetAt(wallTime - before) !== before && this.#offsetAt(wallTime - after) === after
    return wallTime - (isAfter ? after : before)
  }

  #offsetAt(at: number): number {
    const [, sign, hours = 0, minutes = 0] = /GMT([+-])(\d\d):(\d\d)/.exec(this.#format.format(at)) ?? []
    return (sign === '-' ? -60_000 : 60_000) * (60 * Number(hours) + Number(minutes))
  }
}

/** The Monday on which a day's week begins. */
export function weekOf(day: string): string {
  const date = new Date(day)
  return isoDay(date.getTime() - ((date.getUTCDay() + 6) % 7) * DAY_MS)
}

function isoDay(at: number): string {
  return new Date(at).toISOString().slice(0, 10)
}

import { CachemeterError } from '../../errors.ts'

const DAY_MS = 86_400_000
/** Every zone's midnight falls on a quarter of an hour. */
const QUARTER_MS = 900_000

/** The days of one time zone. */
export class Calendar {
  readonly timeZone: string
  readonly #format: Intl.DateTimeFormat
  #quarter = Number.NaN
  #day = ''

  /** `timeZone` is an IANA name. Left out: the machine's own. */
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
    const quarter = Math.floor(at / QUARTER_MS)
    if (quarter !== this.#quarter) {
      this.#quarter = quarter
      this.#day = isoDay(at + this.#offsetAt(at))
    }
    return this.#day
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

import { setImmediate as endOfTurn } from 'node:timers/promises'
import type { Link } from './link.ts'

type Entries = (string | null)[]

interface Round {
  readonly removed: string[]
  readonly written: string[]
  readonly entries: string[]
  readonly read: string[]
  readonly answer: Promise<Entries>
}

/** Gathers what all calls ask in one turn of the event loop into one round of commands, in the order of its fields. */
export class Batch {
  readonly #link: Link
  #next: Round | undefined
  #latest: Promise<unknown> | undefined

  constructor(link: Link) {
    this.#link = link
  }

  async read(names: readonly string[]): Promise<Entries> {
    const { read, answer } = this.#round()
    const start = read.length
    for (const name of names) read.push(name)
    return (await answer).slice(start, start + names.length)
  }

  /** `entries` holds one for each name, or one for all. */
  write(names: readonly string[], entries: readonly string[]): Promise<unknown> {
    const round = this.#round()
    names.forEach((name, index) => {
      round.written.push(name)
      round.entries.push((entries[index] ?? entries[0]) as string)
    })
    return round.answer
  }

  remove(names: readonly string[]): Promise<unknown> {
    const { removed, answer } = this.#round()
    for (const name of names) removed.push(name)
    return answer
  }

  /** Waits until the latest round has been answered or has failed. */
  async settled(): Promise<void> {
    await this.#latest?.catch(() => {})
  }

  #round(): Round {
    if (this.#next) return this.#next
    const answer: Promise<Entries> = endOfTurn().then(() => this.#send(round))
    const round: Round = { removed: [], written: [], entries: [], read: [], answer }
    this.#next = round
    this.#latest = answer
    return round
  }

  #send({ removed, written, entries, read }: Round): Promise<Entries> {
    this.#next = undefined
    const link = this.#link
    return link.run(removed.length + written.length + read.length, async (client) => {
      const found: Entries = new Array(read.length)
      await Promise.all([
        link.inGroups(removed, (names) => client.unlink(names)),
        link.inGroups(written, (names, places) =>
          client.commitEntries(
            names.length,
            names,
            places.map((place) => entries[place] as string),
          ),
        ),
        link.inGroups(read, async (names, places) => {
          const values = await client.mget(names)
          for (const [index, place] of places.entries()) found[place] = values[index] ?? null
        }),
      ])
      return found
    })
  }
}

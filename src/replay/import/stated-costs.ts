import { entryOf } from '../tally.ts'

/** What an agent says that one model has cost a session so far. `input` includes the cache counts. */
export interface StatedCost {
  readonly dollars: number
  readonly input: number
  readonly cacheRead: number
  readonly cacheWrite: number
  /** The part of `cacheWrite` that was for an hour, where it says. */
  readonly hourWrite: number | undefined
  readonly output: number
}

export class StatedCosts {
  readonly #byModel = new Map<string, Map<string, StatedCost>>()

  /** Each is a running total, so the largest stands. */
  add(model: string, session: string, stated: StatedCost): void {
    const sessions = entryOf(this.#byModel, model, () => new Map())
    if (stated.dollars > (sessions.get(session)?.dollars ?? 0)) sessions.set(session, stated)
  }

  bySession(model: string): ReadonlyMap<string, StatedCost> | undefined {
    return this.#byModel.get(model)
  }
}

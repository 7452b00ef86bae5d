/** Counts are halved after this many requests, so that they follow the traffic and stay few. */
const HALF_LIFE = 1024
/** Two questions on one document stay together. From the third on it may be everyone's. */
const MIN_FORKS = 2

interface Tally {
  /** Requests that matched this prefix. */
  passes: number
  /** Requests that matched no further. A lone conversation passes its own prefix at every turn, but forks there once. */
  forks: number
}

/**
 * Finds the prefixes that many conversations share, such as a system prompt. Following one would send every new
 * conversation to the replica that happened to see it first.
 */
export class CommonPrefixes {
  readonly #tallies = new Map<number, Tally>()
  #requests = 0

  /** Notes a request whose first `depth` keys some replica holds. A repeat of a whole prompt is no fork. */
  note(hashes: readonly number[], depth: number): void {
    hashes.slice(0, depth).forEach((name, index) => {
      const tally = this.#tallies.get(name) ?? { passes: 0, forks: 0 }
      this.#tallies.set(name, tally)
      tally.passes++
      if (index === depth - 1 && depth < hashes.length) tally.forks++
    })
    if (++this.#requests >= 2 * HALF_LIFE) this.#halve()
  }

  /** The deepest of the first `depth` keys that more than `share` of the requests pass. */
  depthOf(hashes: readonly number[], depth: number, share: number): number {
    const isCommon = (name: number): boolean => {
      const tally = this.#tallies.get(name)
      return tally !== undefined && tally.forks >= MIN_FORKS && tally.passes > share * this.#requests
    }
    return hashes.slice(0, depth).findLastIndex(isCommon) + 1
  }

  #halve(): void {
    this.#requests /= 2
    for (const [name, tally] of this.#tallies) {
      tally.passes /= 2
      tally.forks /= 2
      if (tally.passes < 1) this.#tallies.delete(name)
    }
  }
}

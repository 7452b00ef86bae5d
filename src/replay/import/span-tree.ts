import { entryOf } from '../tally.ts'

/** A span or an observation of a trace. Both ids include the trace's. */
export interface TraceSpan {
  readonly id: string
  readonly parent: string | undefined
}

interface SpanCounts {
  input: number
  output: number
}

/** Bad data may hold a cycle. */
const MAX_DEPTH = 64

/** Finds the spans that only repeat the usage of those within them, as a framework's span around an SDK's does. */
export class SpanTree {
  readonly #parents = new Map<string, string>()
  readonly #calls = new Map<string, SpanCounts & { call: number }>()

  link({ id, parent }: TraceSpan): void {
    if (parent !== undefined) this.#parents.set(id, parent)
  }

  /** Two instrumentations may each give one call a span. */
  addCall(span: TraceSpan, call: number, { input, output }: SpanCounts): void {
    this.#calls.set(span.id, { call, input, output })
  }

  /** Those calls. One with other counts is a call of its own, whose tool made the calls within it. */
  wrappers(): Set<number> {
    const within = new Map<string, Map<number, SpanCounts>>()
    for (const [id, counts] of this.#calls) {
      const outer = this.#callAround(id)
      if (outer !== undefined) entryOf(within, outer, () => new Map()).set(counts.call, counts)
    }
    const wrappers = new Set<number>()
    for (const [id, inner] of within) {
      const { call, input, output } = this.#calls.get(id) as SpanCounts & { call: number }
      const sum = (kind: keyof SpanCounts): number => [...inner.values()].reduce((all, counts) => all + counts[kind], 0)
      if (!inner.has(call) && (sum('input') === input || (output > 0 && sum('output') === output))) wrappers.add(call)
    }
    return wrappers
  }

  #callAround(id: string): string | undefined {
    let outer = this.#parents.get(id)
    for (let depth = 0; outer !== undefined && outer !== id && depth < MAX_DEPTH; depth++) {
      if (this.#calls.has(outer)) return outer
      outer = this.#parents.get(outer)
    }
    return undefined
  }
}

export function spanOf(trace: unknown, id: unknown, parent: unknown): TraceSpan {
  return { id: `${trace} ${id}`, parent: parent ? `${trace} ${parent}` : undefined }
}

/** A span or an observation of a trace. Both ids include the trace's. */
export interface Span {
  readonly id: string
  readonly parent: string | undefined
}

interface Counts {
  input: number
  output: number
}

/** Bad data may hold a cycle. */
const MAX_DEPTH = 64

/** Finds the spans that only repeat the usage of those within them, as a framework's span around an SDK's does. */
export class SpanTree {
  readonly #parents = new Map<string, string>()
  readonly #calls = new Map<string, Counts & { call: string }>()

  link({ id, parent }: Span): void {
    if (parent !== undefined) this.#parents.set(id, parent)
  }

  addCall(span: Span, call: string, { input, output }: Counts): void {
    this.link(span)
    this.#calls.set(span.id, { call, input, output })
  }

  /** The ids of those calls. One with other counts is a call of its own, whose tool made the calls within it. */
  wrappers(): Set<string> {
    const within = new Map<string, Counts>()
    for (const [id, { input, output }] of this.#calls) {
      const outer = this.#callAround(id)
      if (outer === undefined) continue
      const sum = within.get(outer) ?? { input: 0, output: 0 }
      within.set(outer, { input: sum.input + input, output: sum.output + output })
    }
    const wrappers = new Set<string>()
    for (const [id, { call, input, output }] of this.#calls) {
      const sum = within.get(id)
      if (sum && (sum.input === input || (output > 0 && sum.output === output))) wrappers.add(call)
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

export function spanOf(trace: unknown, id: unknown, parent: unknown): Span {
  return { id: `${trace} ${id}`, parent: parent ? `${trace} ${parent}` : undefined }
}

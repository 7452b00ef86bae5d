import type { Part } from '../../prompt/conversation.ts'
import { bytesOfParts } from '../../prompt/elide.ts'
import type { PromptPart } from '../../prompt/prompt.ts'
import { BoundedMap } from '../bounded-map.ts'

/** A longer part would push out many others. */
const MAX_SHARE = 1 / 8

/** The tools, system prompts, first messages and edited parts of requests that lately missed, by digest, for finding where the next one differs. */
export class RecentTexts {
  readonly #parts: BoundedMap<number, { readonly tenant: string; readonly part: PromptPart }>
  readonly #maxPartBytes: number

  constructor(maxBytes: number) {
    this.#parts = new BoundedMap(maxBytes)
    this.#maxPartBytes = maxBytes * MAX_SHARE
  }

  get(tenant: string, digest: number): PromptPart | undefined {
    const found = this.#parts.get(digest | 0)
    return found?.tenant === tenant ? found.part : undefined
  }

  keep(tenant: string, digest: number, part: PromptPart): void {
    if (part.kind === 'setting') return
    const bytes = 2 * tenant.length + bytesOfParts([part, ...((part.blocks ?? []) as Part[])])
    if (bytes <= this.#maxPartBytes) this.#parts.set(digest | 0, { tenant, part }, bytes)
  }

  forget(tenant: string | undefined): void {
    this.#parts.deleteWhere((kept) => (tenant ?? kept.tenant) === kept.tenant)
  }
}

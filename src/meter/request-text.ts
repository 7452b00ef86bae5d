import type { ByteSnapshot } from '../cache/conversations/incoming-bytes.ts'
import { CachemeterError } from '../errors.ts'
import type { Path } from '../json/path.ts'
import { isObject } from '../json/values.ts'
import { valueAt } from '../misses/compare/place.ts'
import type { RequestText } from '../misses/search/request.ts'
import type { Conversation } from '../prompt/conversation.ts'
import { type PromptPart, toPrompt } from '../prompt/prompt.ts'
import { LIST_KEYS, readRequest } from '../protocols/read.ts'
import type { Measured } from './measured.ts'

/** Gives the explainer the text that a follow-up has let go of. The part that it asks for is nearly always a new one. */
export class MeasuredText implements RequestText {
  readonly #measured: Measured
  readonly #source: Measured['source']
  #whole: { conversation: Conversation; parts: readonly PromptPart[] } | undefined
  #earlierParts: readonly PromptPart[] | undefined

  constructor(measured: Measured) {
    this.#measured = measured
    this.#source = measured.source
  }

  part(index: number): PromptPart | undefined {
    const part = this.#measured.prompt.parts[index]
    if (!part || !('elided' in part)) return part
    const added = this.#source?.added?.[index - this.#source.firstAdded]
    return added && !('elided' in added) ? added : this.#readWhole().parts[index]
  }

  sent(path: Path): unknown {
    const { endpoint, body } = this.#measured.conversation
    const list = this.#source?.list
    if (path[0] !== LIST_KEYS[endpoint] || !list) return valueAt(body.value, path)
    // An item that the turn before held too was not parsed, and is missing or empty here.
    const item = list[(path[1] as number) - body.skipped]
    if (isObject(item) && Object.keys(item).length > 0) return valueAt(item, path.slice(2))
    return valueAt(this.#readWhole().conversation.body.value, path)
  }

  earlierPart(digest: number): PromptPart | undefined {
    const earlier = this.#source?.earlier
    const { plan, prompt } = earlier?.cached ?? {}
    if (!earlier || !plan || !prompt) return undefined
    const index = prompt.parts.findIndex((_, at) => plan.digestWord(at) === digest)
    const part = prompt.parts[index]
    if (!part || !('elided' in part)) return part
    // Its settings are not kept, so its parts are counted from the end.
    this.#earlierParts ??= this.#readEarlier(earlier.snapshot as ByteSnapshot)
    return this.#earlierParts.at(index - prompt.parts.length)
  }

  #readEarlier(snapshot: ByteSnapshot): readonly PromptPart[] {
    const { model, endpoint } = this.#measured.conversation
    try {
      return this.#read({ model, ...snapshot.parse(LIST_KEYS[endpoint]) }).parts
    } catch (error) {
      // It is only part of a request, and no call may fail for the sake of an explanation.
      if (error instanceof CachemeterError) return []
      throw error
    }
  }

  #readWhole(): { conversation: Conversation; parts: readonly PromptPart[] } {
    this.#whole ??= this.#read(this.#source?.body)
    return this.#whole
  }

  #read(body: unknown): { conversation: Conversation; parts: readonly PromptPart[] } {
    const {
      conversation: { endpoint, seal },
      model,
    } = this.#measured
    const conversation = readRequest(endpoint, body, { seal })
    return { conversation, parts: toPrompt(conversation, model.policy, model.laterSystem).parts }
  }
}

// An engine refuses some requests for a reason that the client cannot mend, and that a small change does.
import { NOTICES } from '../../prompt/unreadable.ts'

/** A request to send in place of one that was refused. */
export interface Repair {
  readonly chunks: Buffer[]
  /** Set where the refusal shows that the model reads no images, whatever the request held. */
  readonly textOnly?: boolean
}

/** How the last piece of a request opens: see `bodyChunks`. */
const REPAIRABLE = /^\](?:,"max_tokens":(\d+))?(,"reasoning_effort":"[^"\\]*")?/

/** Each gives the output that there is room for. */
const ROOM: readonly (readonly [RegExp, (...counts: number[]) => number])[] = [
  [
    /context length is (\d+) tokens and your request has (\d+) input tokens/,
    (context = 0, input = 0) => context - input,
  ],
  // SGLang wants the sum below its context length.
  [
    /(\d+) tokens\. You requested a total of \d+ tokens: (\d+) tokens from/,
    (context = 0, input = 0) => context - input - 1,
  ],
  [/context length is (\d+) tokens\..{0,60}\((\d+) in the messages/, (context = 0, input = 0) => context - input],
  [/supports at most (\d+) completion tokens/, (most = 0) => most],
]
/** vLLM stops counting at the first token too many. Without a bound, it takes the room that there is. */
const NO_ROOM = /you requested \d+ output tokens|tokens=\d+ cannot be greater than/
const NO_EFFORT = /reasoning[_ ]effort|does not support thinking|invalid (?:think|reasoning) value/i
/** vLLM's and llama.cpp's own words, with nothing before them that a request could have put there. */
const TEXT_ONLY = /^(?:\S+ is not a multimodal model|At most 0 image\(s\) may be provided|image input is not supported)/
const NO_IMAGES = /not (?:a )?multimodal|not support (?:\w+ )?(?:image|vision|multimodal)|unknown variant `image_url`/i
/** As `mediaJson` writes it. Within a string, its quotes would be escaped. */
const IMAGE = /\{"type":"image_url","image_url":\{"url":"[^"\\]*(?:\\.[^"\\]*)*"(?:,"detail":"\w+")?\}\}/g

/** `message` is the engine's. With `keepsImages`, a refusal of images stands. */
export function repair(chunks: readonly Buffer[], message: string, keepsImages: boolean): Repair | undefined {
  const closing = (chunks.at(-1) as Buffer).toString()
  const [opening = '', asked, effort = ''] = REPAIRABLE.exec(closing) ?? []
  const withMembers = (maxTokens: string | number | undefined, rest: string): Repair => {
    const members = (maxTokens === undefined ? '' : `,"max_tokens":${maxTokens}`) + rest
    return { chunks: chunks.with(-1, Buffer.from(`]${members}${closing.slice(opening.length)}`)) }
  }
  if (asked !== undefined) {
    for (const [pattern, roomFor] of ROOM) {
      const counts = pattern.exec(message)?.slice(1).map(Number)
      const room = counts ? roomFor(...counts) : 0
      if (room > 0 && room < Number(asked)) return withMembers(room, effort)
    }
    if (NO_ROOM.test(message)) return withMembers(undefined, effort)
  }
  if (effort && NO_EFFORT.test(message)) return withMembers(asked, '')

  const textOnly = TEXT_ONLY.test(message)
  if (keepsImages || !(textOnly || NO_IMAGES.test(message))) return undefined
  const sent = Buffer.concat(chunks.slice(0, -1)).toString()
  const mended = sent.replace(IMAGE, `{"type":"text","text":"${NOTICES.image}"}`)
  return mended === sent ? undefined : { chunks: [Buffer.from(mended), chunks.at(-1) as Buffer], textOnly }
}

/** The fields that we add and a call can do without, as `bodyChunks` writes them at a request's end. */
const EXTRAS: Readonly<Record<string, RegExp>> = {
  timings_per_token: /,"timings_per_token":true(?=\}$)/,
  continuous_usage_stats: /,"continuous_usage_stats":true(?=\}(?:,"timings_per_token":true)?\}$)/,
  cache_salt: /,"cache_salt":"[^"\\]*"(?=(?:,"stream":true,"stream_options":\{[^{}]*\}[^{}]*)?\}$)/,
}
const UNKNOWN_FIELD = /unsupported|unknown|unrecognized|unexpected|not (?:permitted|allowed|supported)|extra[_ ]/i

/** Those of our own fields that an error's body names as unknown. A salt that alone keeps tenants apart must stay. */
export function refusedExtras(chunks: readonly Buffer[], errorBody: string, keepsSalt: boolean): string[] {
  if (!UNKNOWN_FIELD.test(errorBody)) return []
  const closing = String(chunks.at(-1))
  return Object.keys(EXTRAS).filter(
    (field) => errorBody.includes(field) && EXTRAS[field]?.test(closing) && !(keepsSalt && field === 'cache_salt'),
  )
}

export function withoutExtras(chunks: readonly Buffer[], fields: readonly string[]): Buffer[] {
  const closing = fields.reduce((json, field) => json.replace(EXTRAS[field] as RegExp, ''), String(chunks.at(-1)))
  return chunks.with(-1, Buffer.from(closing))
}

// Our positions in a prompt, as counts of the tokens that the engine says it has.
import type { MediaSpan } from '../cache/plan.ts'

/** It never falls as the position grows, and gives the whole input at the prompt's end. */
export type Scale = (position: number) => number

/** floor(input x position / promptTokens), exact for any counts. */
export function scaled(position: number, promptTokens: number, input: number): number {
  if (position === 0) return 0
  const product = position * input
  if (product <= Number.MAX_SAFE_INTEGER) return (product - (product % promptTokens)) / promptTokens
  return Number((BigInt(position) * BigInt(input)) / BigInt(promptTokens))
}

export function proportional(promptTokens: number, input: number): Scale {
  return (position) => scaled(position, promptTokens, input)
}

const weightOf = (media: readonly MediaSpan[]): number => media.reduce((sum, { start, end }) => sum + end - start, 0)

/** What the engine counts beyond the text. */
export function mediaTokensOf(promptTokens: number, input: number, media: readonly MediaSpan[]): number {
  return Math.max(0, input - (promptTokens - weightOf(media)))
}

/**
 * The engine gives one count for all media. So those before a position count as that if they are all there are, and else
 * as what `counted` says an earlier call with just those came to. New media never add to a position before them.
 */
export function aroundMedia(
  promptTokens: number,
  input: number,
  media: readonly MediaSpan[],
  counted: (key: string) => number | undefined,
): Scale {
  const all = mediaTokensOf(promptTokens, input, media)
  const text = promptTokens - weightOf(media)
  return (position) => {
    let [textBefore, mediaBefore] = [position, 0]
    for (const span of media) {
      if (span.start >= position) break
      textBefore -= Math.min(span.end, position) - span.start
      if (span.end <= position)
        mediaBefore = Math.max(mediaBefore, span === media.at(-1) ? all : (counted(span.key) ?? 0))
    }
    return scaled(textBefore, text, input - all) + Math.min(mediaBefore, all)
  }
}

/** The first position that counts as `tokens` or more. Past the prompt's end if none does. */
export function firstReaching(scale: Scale, promptTokens: number, tokens: number): number {
  let [low, high] = [0, tokens === 0 ? 0 : promptTokens + 1]
  while (low < high) {
    const middle = (low + high) >>> 1
    if (scale(middle) >= tokens) high = middle
    else low = middle + 1
  }
  return low
}

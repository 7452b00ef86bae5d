/** Folds a word into a running hash of 30 bits, which V8 keeps unboxed. */
export function hashCombine(hash: number, word: number): number {
  const mixed = Math.imul(hash ^ word, 0x9e3779b1)
  return ((mixed ^ (mixed >>> 15)) + 1) & 0x3fffffff
}

export function foldText(seed: number, text: string): number {
  let hash = seed
  for (let index = 0; index < text.length; index++) hash = hashCombine(hash, text.charCodeAt(index))
  return hash
}

/** A word that tells most texts apart, in constant time. */
export function sampleOf(text: string): number {
  const { length } = text
  return length === 0 ? 0 : length ^ (text.charCodeAt(length >> 1) << 16) ^ (text.charCodeAt(length - 1) << 23)
}

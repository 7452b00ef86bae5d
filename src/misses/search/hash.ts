/** Combines a word into a running hash of 30 bits, which V8 keeps unboxed. */
export function hashCombine(hash: number, word: number): number {
  const mixed = Math.imul(hash ^ word, 0x9e3779b1)
  return ((mixed ^ (mixed >>> 15)) + 1) & 0x3fffffff
}

export function hashText(seed: number, text: string, from = 0, to: number = text.length): number {
  let hash = seed
  for (let at = Math.max(0, from); at < Math.min(to, text.length); at++) hash = hashCombine(hash, text.charCodeAt(at))
  return hash
}

// A sketch only proposes a request to compare with, so a collision costs a comparison and never a wrong finding.
import { hashCombine, hashText } from './hash.ts'

const SAMPLE = 48
const MAX_SKETCHED = 64 * 1024
const MIN_SKETCHED = 256
const MIN_LINE = 24
const MIN_LINES = 4
const MAX_UNLINED = 8192
const BUCKET_BITS = 2
const NO_HASH = 0x3fffffff

/** The least hashes of a text's 32-unit windows. */
function sketch(text: string): number[] {
  return [...leastHashes(Buffer.from(text.slice(0, MAX_UNLINED), 'latin1'))].filter((hash) => hash !== NO_HASH)
}

/** The least in each bucket. */
function leastHashes(bytes: Uint8Array): Int32Array {
  const least = new Int32Array(1 << BUCKET_BITS).fill(NO_HASH)
  let window = 0
  for (let at = 0; at < bytes.length; at++) {
    window = ((window << 1) + Math.imul(bytes[at] as number, 0x85ebca6b | 0)) | 0
    const hash = Math.imul(window, 0x9e3779b1 | 0) >>> 2
    const bucket = hash >>> (30 - BUCKET_BITS)
    if (hash < (least[bucket] as number)) least[bucket] = hash
  }
  return least
}

/**
 * Texts that are mostly alike share some of these: the least hashes of their lines, and their two ends. It reads only a
 * few units of each line, unless there are few lines.
 */
export function lineSketch(texts: readonly string[], seed: number): number[] {
  const least = [NO_HASH, NO_HASH, NO_HASH]
  let [lines, longest] = [0, '']
  for (const text of texts) {
    if (text.length > longest.length) longest = text
    for (let start = 0; start < Math.min(text.length, MAX_SKETCHED); ) {
      const end = text.indexOf('\n', start) + 1 || text.length + 1
      const length = end - start
      if (length > MIN_LINE) {
        let hash = hashCombine(seed, length)
        for (let at = start + 5; at < end - 1; at += length >> 2) hash = hashCombine(hash, text.charCodeAt(at))
        const bucket = hash % least.length
        if (hash < (least[bucket] as number)) least[bucket] = hash
        lines++
      }
      start = end
    }
  }
  if (longest.length < MIN_SKETCHED) return []
  const ends = [hashText(seed, longest, 0, SAMPLE), hashText(seed + 1, longest, longest.length - SAMPLE)]
  const middle = lines < MIN_LINES ? sketch(longest).map((hash) => hashCombine(seed, hash)) : []
  return [...least.filter((hash) => hash !== NO_HASH), ...ends, ...middle]
}

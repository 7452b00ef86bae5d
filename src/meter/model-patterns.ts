export const ANY_MODEL = '*'

/** Whether a model's name in the settings stands for many: `*` is any run of characters. */
export function isPattern(name: string): boolean {
  return name.includes('*')
}

export function matchesPattern(pattern: string, name: string): boolean {
  if (!isPattern(pattern)) return name === pattern
  const [first = '', ...pieces] = pattern.split('*')
  const last = pieces.pop() as string
  if (!name.startsWith(first)) return false
  let at = first.length
  for (const piece of pieces) {
    const found = name.indexOf(piece, at)
    if (found < 0) return false
    at = found + piece.length
  }
  return name.length - last.length >= at && name.endsWith(last)
}

/** The key of the settings that serves `name`: the name itself, or else the pattern with the most text of its own. */
export function findModelKey(keys: Iterable<string>, name: string): string | undefined {
  const textLength = (key: string): number => (key === name ? Infinity : key.replaceAll('*', '').length)
  return [...keys].filter((key) => matchesPattern(key, name)).sort((a, b) => textLength(b) - textLength(a))[0]
}

export const EXIT_FAILED_CHECK = 1
export const EXIT_BAD_INPUT = 2

/** Control characters, and those that reverse the direction of what follows. */
const UNPRINTABLE = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu
const SHORT_ESCAPES: Record<string, string> = { '\n': '\\n', '\r': '\\r', '\t': '\\t' }

function escaped(character: string): string {
  return SHORT_ESCAPES[character] ?? `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
}

/** Users' text, made safe for one line of a terminal. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, escaped)
}

export function print(text = ''): void {
  process.stdout.write(`${text}\n`)
}

export function printError(message: string): void {
  process.stderr.write(`cachemeter: ${printable(message)}\n`)
}

export function printJson(value: unknown): void {
  // Line breaks within strings are escaped already, so those that remain are the layout.
  print(JSON.stringify(value, null, 2).replace(UNPRINTABLE, (found) => (found === '\n' ? found : escaped(found))))
}

/** Columns under a header, the first `textColumns` of them flush left and the rest flush right. */
export function formatTable(header: readonly string[], rows: readonly (readonly string[])[], textColumns = 1): string {
  const lines = [header, ...rows].map((row) => row.map(printable))
  const widths = header.map((_, column) => lines.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0))
  const pad = (cell: string, column: number): string =>
    column < textColumns ? cell.padEnd(widths[column] ?? 0) : cell.padStart(widths[column] ?? 0)
  return lines.map((row) => row.map(pad).join('  ').trimEnd()).join('\n')
}

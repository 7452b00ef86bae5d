import { stringify } from 'csv-stringify/sync'

export type CsvCell = string | number | null | undefined

/** Excel needs the mark to read UTF-8. */
const BYTE_ORDER_MARK = '\ufeff'
/** Where a formula could begin: at the start, or after what some locales take for the end of a cell. */
const FORMULA_START = /(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g

/** A terminal acts on these, also behind a pager or `cat`. */
const CONTROL = /(?![\t\r\n])\p{Cc}/gu

/** Users' text, which a spreadsheet or a terminal must not run. Amounts do not pass through here, so a negative one stays a number. */
export function csvText(value: string | null | undefined): string | undefined {
  return value?.replace(CONTROL, escaped).replace(FORMULA_START, "$1'")
}

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`
}

export function csvLines(rows: CsvCell[][]): string {
  return stringify(rows, { record_delimiter: 'windows', quoted_match: /[;\t\r\n]/ })
}

export function csvHeader(names: string[]): string {
  return BYTE_ORDER_MARK + csvLines([names])
}

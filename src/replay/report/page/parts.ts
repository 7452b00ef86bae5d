import { type Content, html, type Markup } from '../../../html/markup.ts'

/** Characters that would be invisible in an excerpt, or turn the text around. A line break gets a sign. */
const HIDDEN = /[\p{Cc}\p{Cf}\u2028\u2029]/gu

export function visible(text: string): string {
  return text.replace(HIDDEN, (found) => (found === '\n' ? '↵' : `\\u{${found.codePointAt(0)?.toString(16)}}`))
}

/** Each row opens with its name. On a narrow screen, only that and the first `kept` figures are shown. */
export function table(name: string, header: readonly string[], rows: readonly Content[][], kept = 2): Markup {
  const kind = (column: number): string => (column > kept ? 'wide' : '')
  const body = rows.map(
    ([first, ...rest]) =>
      html`<tr><th scope="row">${first}</th>${rest.map((cell, at) => html`<td class="${kind(at + 1)}">${cell}</td>`)}</tr>`,
  )
  const titles = header.map((title, at) => html`<th scope="col" class="${kind(at)}">${title}</th>`)
  return html`<div class="card scroll" tabindex="0" role="region" aria-label="${name}"><table>
    <thead><tr>${titles}</tr></thead><tbody>${body}</tbody></table></div>`
}

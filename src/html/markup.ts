/** HTML that is safe to put in a page. Only `html` and `trusted` make it. */
export class Markup {
  readonly #source: string

  constructor(source: string) {
    this.#source = source
  }

  toString(): string {
    return this.#source
  }
}

export type Content = Markup | string | number | false | null | undefined | readonly Content[]

const ENTITIES: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;', '"': '&quot;', "'": '&#39;' }

function render(content: Content): string {
  if (content instanceof Markup) return content.toString()
  if (Array.isArray(content)) return content.map(render).join('')
  if (content === false || content == null) return ''
  return String(content).replace(/[&<>"']/g, (character) => ENTITIES[character] as string)
}

/**
 * A template whose values stay text, between tags and in quoted attributes. Lists are joined, and `false` and `null`
 * give nothing.
 *
 * @example
 * String(html`<p>${'<b>'}</p>`) // '<p>&lt;b&gt;</p>'
 */
export function html(strings: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(strings.reduce((source, string, index) => source + render(values[index - 1]) + string))
}

/** For our own constants, such as a style sheet. */
export function trusted(source: string): Markup {
  return new Markup(source)
}

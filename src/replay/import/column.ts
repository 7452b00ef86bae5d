type NumberPage = Uint16Array | Uint32Array | Float64Array

const PAGE_BITS = 14
const PAGE_ROWS = 1 << PAGE_BITS

/** A number for each row, outside the heap. Each page is as narrow as its numbers allow, and one of zeros takes no room. */
export class NumberColumn {
  readonly #pages: (NumberPage | undefined)[] = []

  get(row: number): number {
    const page = row >>> PAGE_BITS < this.#pages.length ? this.#pages[row >>> PAGE_BITS] : undefined
    return page === undefined ? 0 : (page[row & (PAGE_ROWS - 1)] as number)
  }

  set(row: number, value: number): void {
    const page = row >>> PAGE_BITS < this.#pages.length ? this.#pages[row >>> PAGE_BITS] : undefined
    const at = row & (PAGE_ROWS - 1)
    if (page !== undefined) page[at] = value
    if (value !== (page === undefined ? 0 : page[at])) this.#widen(row >>> PAGE_BITS, value)[at] = value
  }

  #widen(number: number, value: number): NumberPage {
    while (this.#pages.length <= number) this.#pages.push(undefined)
    const Wide = value === (value & 0xffff) ? Uint16Array : value === value >>> 0 ? Uint32Array : Float64Array
    const page = new Wide(PAGE_ROWS)
    page.set(this.#pages[number] ?? [])
    this.#pages[number] = page
    return page
  }
}

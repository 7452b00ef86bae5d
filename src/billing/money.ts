import Big from 'big.js'

/** An exact amount of US dollars, such as `'0.0249'`: never an exponent, never a trailing zero. */
export type Amount = string

/** The amount that is `units` x 10^-scale. */
export function formatUnits(units: bigint, scale: number): Amount {
  if (units === 0n) return '0'
  const digits = units.toString().padStart(scale + 1, '0')
  const point = digits.length - scale
  let end = digits.length
  while (end > point && digits[end - 1] === '0') end--
  return end === point ? digits.slice(0, point) : `${digits.slice(0, point)}.${digits.slice(point, end)}`
}

export function decimalsOf(amount: Amount): number {
  const point = amount.indexOf('.')
  return point < 0 ? 0 : amount.length - point - 1
}

/** The inverse of `formatUnits`, for an amount of at most `scale` decimals. */
export function toUnits(amount: Amount, scale: number): bigint {
  return BigInt(amount.replace('.', '') + '0'.repeat(scale - decimalsOf(amount)))
}

/** A running total of amounts that are not negative, which is several times as quick as adding them one by one. */
export class AmountSum {
  #units = 0n
  #scale = 0

  add(amount: Amount): void {
    const decimals = decimalsOf(amount)
    if (decimals > this.#scale) {
      this.#units *= 10n ** BigInt(decimals - this.#scale)
      this.#scale = decimals
    }
    this.#units += toUnits(amount, this.#scale)
  }

  get total(): Amount {
    return formatUnits(this.#units, this.#scale)
  }
}

export function addAmounts(a: Amount, b: Amount): Amount {
  return new Big(a).plus(b).toFixed()
}

/** May be negative. */
export function subtractAmounts(a: Amount, b: Amount): Amount {
  return new Big(a).minus(b).toFixed()
}

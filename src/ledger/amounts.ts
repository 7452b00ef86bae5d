import { type Amount, formatUnits, subtractAmounts } from '../billing/money.ts'

const ZERO = 48
const POINT = 46
const COMMA = 44
const MINUS = 45

/**
 * The exact sum of amounts separated by commas. SQLite has no decimals, so it hands them over as one text.
 * Digits are added by place and carried once, which needs no object for each amount.
 */
export function sumAmounts(list: string | null): Amount {
  if (!list) return '0'
  if (!list.includes(',') && !list.endsWith('0')) return list
  const whole: number[] = []
  const fraction: number[] = []
  for (let start = 0; start < list.length; ) {
    const sign = list.charCodeAt(start) === MINUS ? -1 : 1
    if (sign < 0) start++
    let at = start
    while (at < list.length && list.charCodeAt(at) !== POINT && list.charCodeAt(at) !== COMMA) at++
    for (let place = 0; place < at - start; place++) {
      whole[place] = (whole[place] ?? 0) + sign * (list.charCodeAt(at - 1 - place) - ZERO)
    }
    if (list.charCodeAt(at) === POINT) {
      for (let place = 0; ++at < list.length && list.charCodeAt(at) !== COMMA; place++) {
        fraction[place] = (fraction[place] ?? 0) + sign * (list.charCodeAt(at) - ZERO)
      }
    }
    start = at + 1
  }
  const units = [...whole.reverse(), ...fraction].reduce((sum, digits) => sum * 10n + BigInt(digits), 0n)
  return units < 0n ? subtractAmounts('0', formatUnits(-units, fraction.length)) : formatUnits(units, fraction.length)
}

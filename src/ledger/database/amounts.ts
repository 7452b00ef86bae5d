import { type Amount, formatUnits, subtractAmounts } from '../../billing/money.ts'

const ZERO = 48
const POINT = 46
const MINUS = 45

/**
 * The exact sum of amounts separated by commas. SQLite has no decimals, so it hands them over as one text.
 * Digits are added by place and carried once, which needs no object for each amount.
 */
export function sumAmounts(list: string | null): Amount {
  if (!list) return '0'
  if (!list.includes(',') && !list.endsWith('0')) return list
  // Ending in a comma, the bytes are never read past their end, which would slow the whole loop.
  const bytes = Buffer.from(`${list},`, 'latin1')
  const whole: number[] = []
  const fraction: number[] = []
  for (let start = 0; start < bytes.length; ) start = addDigits(bytes, start, whole, fraction)
  const units = [...whole.reverse(), ...fraction].reduce((sum, digits) => sum * 10n + BigInt(digits), 0n)
  return units < 0n ? subtractAmounts('0', formatUnits(-units, fraction.length)) : formatUnits(units, fraction.length)
}

/** Adds the amount at `start`, whose places count away from the point, and gives the start of the next. */
function addDigits(bytes: Uint8Array, start: number, whole: number[], fraction: number[]): number {
  const sign = bytes[start] === MINUS ? -1 : 1
  const first = sign < 0 ? start + 1 : start
  let at = first
  while ((bytes[at] as number) >= ZERO) at++
  for (let place = 0; place < at - first; place++) add(whole, place, sign * ((bytes[at - 1 - place] as number) - ZERO))
  if (bytes[at] === POINT) {
    for (let place = 0; (bytes[++at] as number) >= ZERO; place++)
      add(fraction, place, sign * ((bytes[at] as number) - ZERO))
  }
  return at + 1
}

function add(sums: number[], place: number, digit: number): void {
  if (place === sums.length) sums.push(digit)
  else sums[place] = (sums[place] as number) + digit
}

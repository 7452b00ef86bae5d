const dollars = (options: Intl.NumberFormatOptions): Intl.NumberFormat =>
  new Intl.NumberFormat('en-US', { style: 'currency', currency: 'USD', ...options })

const IN_CENTS = dollars({})
const UNDER_A_DOLLAR = dollars({ maximumFractionDigits: 4 })
const TINY = dollars({ maximumSignificantDigits: 2 })
const COMPACT = new Intl.NumberFormat('en-US', { notation: 'compact', maximumFractionDigits: 1 })

/** Rounded for reading: `$1,204.50`, `$0.0249`, `$0.000012`. A dash where there is no price. */
export function formatDollars(amount: string | number | null): string {
  if (amount === null) return '-'
  const value = Number(amount)
  const size = Math.abs(value)
  return (size >= 1 || size === 0 ? IN_CENTS : size >= 0.001 ? UNDER_A_DOLLAR : TINY).format(value)
}

/** 0.931 gives `93.1%`. */
export function formatShare(share: number): string {
  return `${(share * 100).toFixed(1)}%`
}

/** 1,234,567 gives `1.2M`. */
export function formatCompact(count: number): string {
  return COMPACT.format(count)
}

/** 1234567 gives `1,234,567`. */
export function formatCount(count: number): string {
  return count.toLocaleString('en-US')
}

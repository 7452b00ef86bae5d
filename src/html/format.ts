/** The first `Intl` formatter takes some 15 ms to make, which a command that prints JSON need not spend. */
function formatter(options: Intl.NumberFormatOptions): (value: number) => string {
  let made: Intl.NumberFormat | undefined
  return (value) => {
    made ??= new Intl.NumberFormat('en-US', options)
    return made.format(value)
  }
}

const DOLLARS = { style: 'currency', currency: 'USD' } as const
const inCents = formatter(DOLLARS)
const underADollar = formatter({ ...DOLLARS, maximumFractionDigits: 4 })
const tiny = formatter({ ...DOLLARS, maximumSignificantDigits: 2 })

/** Rounded for reading: `$1,204.50`, `$0.0249`, `$0.000012`. A dash where there is no price. */
export function formatDollars(amount: string | number | null): string {
  if (amount === null) return '-'
  const value = Number(amount)
  const size = Math.abs(value)
  return (size >= 1 || size === 0 ? inCents : size >= 0.001 ? underADollar : tiny)(value)
}

/** 0.931 gives `93.1%`. */
export function formatShare(share: number): string {
  return `${(share * 100).toFixed(1)}%`
}

/** 1,234,567 gives `1.2M`. */
export const formatCompact: (count: number) => string = formatter({ notation: 'compact', maximumFractionDigits: 1 })

/** 1234567 gives `1,234,567`. */
export const formatCount: (count: number) => string = formatter({})

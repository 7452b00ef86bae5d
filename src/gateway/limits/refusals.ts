import { isRate, moneyOf } from '../../ledger/leases.ts'
import { WireError } from '../../protocols/errors.ts'
import type { Pool } from './pool.ts'

/** A call that a limit turned away, with the headers by which SDKs decide whether and when to try again. */
export class Refusal extends WireError {
  headers: Record<string, string> = {}
}

const owner = ({ subject }: Pool): string => (subject.keyId === undefined ? 'this tenant' : 'this key')

export function outOfCredit(pool: Pool): Refusal {
  const left = moneyOf(pool.unspent > 0n ? pool.unspent : 0n)
  const renewal = pool.to === Infinity ? '' : `. It starts again at ${new Date(pool.to).toISOString()}`
  const message = `the budget of ${owner(pool)} cannot pay for this call: $${left} is left of $${moneyOf(pool.limit)}${renewal}`
  const refusal = new Refusal('budget_exceeded', message, { wireCode: 'insufficient_quota' })
  refusal.headers['x-should-retry'] = 'false'
  return refusal
}

/** Over a limit that time will mend. Without `waitMs`, no wait would help. */
export function overLimit(pool: Pool, waitMs: number | undefined, pools: readonly Pool[]): Refusal {
  const problems = {
    spend: `calls in progress have reserved the rest of the budget of ${owner(pool)}`,
    concurrency: `${owner(pool)} is limited to ${pool.limit} calls at once`,
    requests: `${owner(pool)} is limited to ${pool.limit} requests a minute`,
    tokens: `${owner(pool)} is limited to ${pool.limit} tokens a minute`,
  }
  const message = problems[pool.kind] + (waitMs === undefined ? ', and this prompt alone is longer' : '')
  const retryAfter = waitMs === undefined ? undefined : String(Math.max(1, Math.ceil(waitMs / 1000)))
  const refusal = new Refusal('rate_limited', message, { wireCode: 'rate_limit_exceeded', retryAfter })
  if (waitMs === undefined) refusal.headers['x-should-retry'] = 'false'
  else refusal.headers['retry-after-ms'] = String(Math.max(1, waitMs))
  for (const anthropic of [false, true]) addRateHeaders(refusal.headers, pools, anthropic)
  return refusal
}

/** Where a tenant and its key both have a rate, the one with less left is shown. */
export function addRateHeaders(headers: Record<string, string>, pools: readonly Pool[], anthropic: boolean): void {
  const now = Date.now()
  for (const pool of pools) {
    const { kind, limit } = pool
    if (!isRate(kind)) continue
    const left = Math.max(0, pool.rateLeft(now))
    const names = HEADER_NAMES[kind === 'tokens' ? kind : 'requests'][Number(anthropic)] as HeaderNames
    const shown = headers[names.remaining]
    if (shown !== undefined && Number(shown) <= left) continue
    const fullInMs = pool.msUntil(limit, now)
    headers[names.limit] = String(Number(limit))
    headers[names.remaining] = String(left)
    headers[names.reset] = anthropic ? new Date(now + fullInMs).toISOString() : `${fullInMs / 1000}s`
  }
}

type HeaderNames = Record<'limit' | 'remaining' | 'reset', string>

function namesOf(kind: string): HeaderNames[] {
  const named = (name: (field: string) => string): HeaderNames => ({
    limit: name('limit'),
    remaining: name('remaining'),
    reset: name('reset'),
  })
  return [named((field) => `x-ratelimit-${field}-${kind}`), named((field) => `anthropic-ratelimit-${kind}-${field}`)]
}

const HEADER_NAMES = { requests: namesOf('requests'), tokens: namesOf('tokens') }

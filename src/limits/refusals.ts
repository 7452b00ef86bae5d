import { WireError } from '../protocols/errors.ts'
import { Bucket } from './bucket.ts'
import type { Budget } from './budget.ts'
import { moneyOf } from './claims.ts'
import type { Lease } from './lease.ts'

/** A call that a limit turned away, with the headers by which SDKs decide whether and when to try again. */
export class Refusal extends WireError {
  headers: Record<string, string> = {}
}

/** When to try again for a place, or for money that other calls have reserved. */
const RETRY_MS = 1000

/** `least` is the smallest reservation that the call could run with, where its body has been read. */
export function outOfCredit(budget: Budget, least?: { cost: bigint; input: number; output: number }): Refusal {
  const needed = least
    ? `, and the call needs $${moneyOf(least.cost)} reserved, for up to ${least.input} tokens of input and ${least.output} of output`
    : ''
  const message = budget.describeShortfall(needed)
  const refusal = new Refusal('budget_exceeded', message, { wireCode: 'insufficient_quota' })
  refusal.headers['x-should-retry'] = 'false'
  return refusal
}

/** Over a limit that time will mend, unless the call alone needs more than a minute's worth. */
export function overLimit([lease, amount]: readonly [Lease, bigint], all: readonly Lease[], now: number): Refusal {
  const waitMs = !(lease instanceof Bucket) ? RETRY_MS : amount > lease.limit ? undefined : lease.msUntil(amount, now)
  const message = lease.describe() + (waitMs === undefined ? ', and this prompt alone has more than that' : '')
  const retryAfter = waitMs === undefined ? undefined : String(Math.max(1, Math.ceil(waitMs / 1000)))
  const refusal = new Refusal('rate_limited', message, { wireCode: 'rate_limit_exceeded', retryAfter })
  if (waitMs === undefined) refusal.headers['x-should-retry'] = 'false'
  else refusal.headers['retry-after-ms'] = String(Math.max(1, waitMs))
  for (const anthropic of [false, true]) addRateHeaders(refusal.headers, all, anthropic, now)
  return refusal
}

/** Where a tenant and its key both have a rate, the one with less left is shown. */
export function addRateHeaders(
  headers: Record<string, string>,
  leases: readonly Lease[],
  anthropic: boolean,
  now: number,
): void {
  for (const bucket of leases) {
    if (!(bucket instanceof Bucket)) continue
    const { limit } = bucket
    const left = Math.max(0, bucket.left(now))
    const names = HEADER_NAMES[bucket.unit][Number(anthropic)] as HeaderNames
    const shown = headers[names.remaining]
    if (shown !== undefined && Number(shown) <= left) continue
    const fullInMs = bucket.msUntil(limit, now)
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

import type { Client } from './client.ts'

const PRELUDE = `
local order, weights = KEYS[1], KEYS[2]
local function whole(number) return string.format('%.0f', number) end
-- Redis may have evicted one of the two, and the other is then of no use.
if redis.call('EXISTS', order, weights) == 1 then redis.call('UNLINK', order, weights) end
local state = redis.call('HMGET', weights, 'total', 'clock', 'keep')
local total = tonumber(state[1] or 0)
local function drop(name)
  total = total - tonumber(redis.call('HGET', weights, name) or 0)
  redis.call('HDEL', weights, name)
  redis.call('ZREM', order, name)
end`

export const SPEND_SCRIPT = `${PRELUDE}
local capacity, keep = tonumber(ARGV[1]), math.max(ARGV[2], state[3] or 0)
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local clock = math.max(now, state[2] or 0)
for index = #ARGV - 1, 3, -2 do
  clock = clock + 1
  if redis.call('ZADD', order, whole(clock), ARGV[index]) == 1 then
    redis.call('HSET', weights, ARGV[index], ARGV[index + 1])
    total = total + ARGV[index + 1]
  end
end
for _, name in ipairs(redis.call('ZRANGE', order, 0, whole(now - keep * 1000), 'BYSCORE', 'LIMIT', 0, #ARGV)) do
  drop(name)
end
local evicted = {}
while total > capacity do
  local oldest = redis.call('ZRANGE', order, 0, 0)[1]
  if not oldest then total = 0 break end
  drop(oldest)
  evicted[#evicted + 1] = oldest
end
redis.call('HSET', weights, 'total', whole(total), 'clock', whole(clock), 'keep', whole(keep))
redis.call('PEXPIRE', order, whole(keep))
redis.call('PEXPIRE', weights, whole(keep))
return evicted`

export const REFUND_SCRIPT = `${PRELUDE}
if not state[1] then return end
for _, name in ipairs(ARGV) do drop(name) end
redis.call('HSET', weights, 'total', whole(total))`

export interface Spending {
  /** The keys that were used, the one to keep longest first. */
  readonly names: readonly string[]
  /** One for each name, or one for all. A name that is counted already keeps its weight. */
  readonly weights: readonly number[]
  readonly capacity: number
  /** After this long unused, Redis has dropped a key by itself. */
  readonly keepMs: number
}

const keysOf = (budget: string): [string, string] => [`cm:{${budget}}order`, `cm:{${budget}}weights`]

/**
 * Counts keys toward a budget that all nodes share, and gives the least recently used of those that no longer fit. They
 * lie on any shard, so the caller removes them.
 */
export function spend(
  client: Client,
  budget: string,
  { names, weights, capacity, keepMs }: Spending,
): Promise<string[]> {
  const weighed = names.flatMap((name, index) => [name, weights[index] ?? weights[0] ?? 0])
  return client.spend(keysOf(budget), capacity, keepMs, weighed)
}

/** Stops counting keys that were removed. */
export function refund(client: Client, budget: string, names: readonly string[]): Promise<unknown> {
  return client.refund(keysOf(budget), names)
}

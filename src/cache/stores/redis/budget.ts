import type { Client } from './client.ts'
import { OWNER_END, OWNER_START } from './names.ts'

/** A bound on some keys, which all nodes share. The keys lie on any shard, and the count of them on one. */
export interface Budget {
  readonly name: string
  /** Whether room is taken from the owner that holds the most, or from everyone's least recently used. */
  readonly fair: boolean
}

export interface Spending {
  /** The keys that were used, the one to keep longest first. */
  readonly names: readonly string[]
  /** One for each name, or one for all. A name that is counted already keeps its weight. */
  readonly weights: readonly number[]
  readonly capacity: number
  /** After this long unused, Redis has dropped a key by itself. */
  readonly keepMs: number
}

// `order` scores each name by its last use, in microseconds. A fair budget also scores each owner by its total in
// `owners`, and sorts its names by owner and then by use in `shelves`.
const PRELUDE = `
local order, weights, owners, shelves = unpack(KEYS)
if redis.call('EXISTS', unpack(KEYS)) < #KEYS then
  -- Redis may have evicted one of them, and the rest are then of no use.
  redis.call('UNLINK', unpack(KEYS))
end
local state = redis.call('HMGET', weights, 'total', 'clock', 'keep')
local total = tonumber(state[1] or 0)

local function whole(number) return string.format('%.0f', number) end
local function ownerOf(name) return string.sub(name, ${OWNER_START + 1}, ${OWNER_END}) end
local function shelved(name, used) return ownerOf(name) .. whole(used) .. ' ' .. name end
local function add(name, weight)
  total = total + weight
  if owners and tonumber(redis.call('ZINCRBY', owners, weight, ownerOf(name))) <= 0 then
    redis.call('ZREM', owners, ownerOf(name))
  end
end
local function unshelve(name)
  local used = shelves and redis.call('ZSCORE', order, name)
  if used then redis.call('ZREM', shelves, shelved(name, used)) end
end
local function drop(name)
  unshelve(name)
  if redis.call('ZREM', order, name) == 0 then return end
  add(name, -redis.call('HGET', weights, name))
  redis.call('HDEL', weights, name)
end`

export const SPEND_SCRIPT = `${PRELUDE}
local function nextToGo()
  if not owners then return redis.call('ZRANGE', order, 0, 0)[1] end
  local fullest = redis.call('ZRANGE', owners, -1, -1)[1]
  return string.match(redis.call('ZRANGE', shelves, '[' .. fullest, '+', 'BYLEX', 'LIMIT', 0, 1)[1], ' (.*)')
end

local capacity, keep = tonumber(ARGV[1]), math.max(ARGV[2], state[3] or 0)
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local clock = math.max(now, state[2] or 0)
for index = #ARGV - 1, 3, -2 do
  local name, weight = ARGV[index], ARGV[index + 1]
  clock = clock + 1
  unshelve(name)
  if shelves then redis.call('ZADD', shelves, 0, shelved(name, clock)) end
  if redis.call('ZADD', order, whole(clock), name) == 1 then
    redis.call('HSET', weights, name, weight)
    add(name, weight)
  end
end
for _, name in ipairs(redis.call('ZRANGE', order, 0, whole(now - keep * 1000), 'BYSCORE', 'LIMIT', 0, #ARGV + 100)) do
  drop(name)
end
local evicted = {}
while total > capacity do
  evicted[#evicted + 1] = nextToGo()
  drop(evicted[#evicted])
end
redis.call('HSET', weights, 'total', whole(total), 'clock', whole(clock), 'keep', whole(keep))
for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, whole(keep)) end
return evicted`

export const REFUND_SCRIPT = `${PRELUDE}
if not state[1] then return end
for _, name in ipairs(ARGV) do drop(name) end
redis.call('HSET', weights, 'total', whole(total))`

function keysOf({ name, fair }: Budget): string[] {
  return ['order', 'weights', ...(fair ? ['owners', 'shelves'] : [])].map((part) => `cm:{${name}}${part}`)
}

/** Counts keys toward a budget, and gives those that no longer fit, for the caller to remove. */
export function spend(client: Client, budget: Budget, spending: Spending): Promise<string[]> {
  const { names, weights, capacity, keepMs } = spending
  const keys = keysOf(budget)
  const weighed = names.flatMap((name, index) => [name, weights[index] ?? weights[0] ?? 0])
  return client.spend(keys.length, keys, [capacity, keepMs, ...weighed])
}

/** Stops counting keys that were removed. */
export function refund(client: Client, budget: Budget, names: readonly string[]): Promise<unknown> {
  const keys = keysOf(budget)
  return client.refund(keys.length, keys, names)
}

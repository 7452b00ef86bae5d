import { type Lookup, type Match, NO_MATCH } from '../store.ts'

/**
 * Liveness is judged by the requests' own times, never by Redis's clock. Redis drops an entry this long after its
 * lifetime, which leaves time to tell an expiry from a miss.
 */
export const GRACE_MS = 600_000

/** An entry's value: its expiry in epoch milliseconds, and its lifetime in seconds. */
export function writeEntry(at: number, ttlSeconds: number): string {
  return `${Math.floor(at) + ttlSeconds * 1000} ${ttlSeconds}`
}

/** Stores an entry under each key. A live entry keeps the longer lifetime, and no expiry moves back. */
export const COMMIT_SCRIPT = `
local function read(entry)
  local expires, ttl = string.match(entry, '(%d+) (%d+)')
  return tonumber(expires), tonumber(ttl)
end
local function kept(ttl) return string.format('%.0f', ttl * 1000 + ${GRACE_MS}) end

local entry, expires, ttl, at, keep, harmless
for index, key in ipairs(KEYS) do
  if ARGV[index] ~= entry then
    entry = ARGV[index]
    expires, ttl = read(entry)
    at, keep, harmless = expires - ttl * 1000, kept(ttl), entry
  end
  local old = redis.call('SET', key, entry, 'PX', keep, 'GET')
  -- The blocks of a prompt were mostly written together, so one verdict serves many.
  if old and old ~= harmless then
    local oldExpires, oldTtl = read(old)
    if oldExpires > at and (oldTtl > ttl or oldExpires > expires) then
      local longer = math.max(oldTtl, ttl)
      local merged = string.format('%.0f %d', math.max(oldExpires, at + longer * 1000), longer)
      redis.call('SET', key, merged, 'PX', kept(longer))
    else
      harmless = old
    end
  end
end`

/** Redis may evict any entry, so a run ends at the first gap, whatever lies beyond. */
export function matchEntries(entries: readonly (string | null)[], rule: Lookup['rule'], at: number): Match {
  const depthWhere = (holds: (entry: string | null) => boolean): number => {
    if (rule === 'deepest') return entries.findLastIndex(holds) + 1
    const gap = entries.findIndex((entry) => !holds(entry))
    return gap < 0 ? entries.length : gap
  }
  const storedDepth = depthWhere((entry) => entry !== null)
  if (storedDepth === 0) return NO_MATCH
  const depth = depthWhere((entry) => entry !== null && Number.parseInt(entry, 10) > at)
  return { depth, ttlSeconds: Number(entries[depth - 1]?.split(' ')[1] ?? 0), storedDepth }
}

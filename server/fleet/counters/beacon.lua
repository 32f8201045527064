-- Renews a replica's beacon, unless Valkey has another one than the replica last wrote.
-- KEYS  a partition's first hash
-- ARGV  the replica's field, the beacon to expect or '', the new one, and other replicas' fields
-- Returns 1 if Valkey is full; the beacons that it found: the replica's own, then the others'; and, unless the first is as
-- expected, the time at which a replica first found this partition empty.
local found, is_full = redis.call('HMGET', KEYS[1], ARGV[1], unpack(ARGV, 4)), 0
if (found[1] or '') == ARGV[2] and type(redis.pcall('HSET', KEYS[1], ARGV[1], ARGV[3])) == 'table' then
  redis.call('HDEL', KEYS[1], '') -- after this, a full Valkey lets the script write
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
  is_full = 1
end
if found[1] == ARGV[2] then return {is_full, found} end

local born = redis.call('HGET', KEYS[1], 'born')
if not born then
  local time = redis.call('TIME')
  born = struct.pack('<dI6', time[1] * 1000 + math.floor(time[2] / 1000), 2 ^ 48 - 1)
  redis.call('HDEL', KEYS[1], '')
  redis.call('HSET', KEYS[1], 'born', born)
end
return {is_full, found, (struct.unpack('<d', born))}

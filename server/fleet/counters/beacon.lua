-- Renews a replica's beacon, unless Valkey has another one than the replica last wrote.
-- KEYS  a partition's first hash
-- ARGV  the replica's field, the beacon to expect or '', the new one, the least era, and other replicas' fields
-- Returns 1 if Valkey is full; the beacons that it found: the replica's own, then the others'; and the era.
local found, is_full = redis.call('HMGET', KEYS[1], ARGV[1], unpack(ARGV, 5)), 0
if (found[1] or '') == ARGV[2] and type(redis.pcall('HSET', KEYS[1], ARGV[1], ARGV[3])) == 'table' then
  redis.call('HDEL', KEYS[1], '') -- after this, a full Valkey lets the script write
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
  is_full = 1
end

local stored = redis.call('HGET', KEYS[1], 'era')
local era = stored and struct.unpack('<d', stored) or 0
if tonumber(ARGV[4]) > era then
  era = tonumber(ARGV[4])
  redis.call('HDEL', KEYS[1], '')
  redis.call('HSET', KEYS[1], 'era', struct.pack('<dI6', era, 2 ^ 48 - 1))
end
return {is_full, found, era}

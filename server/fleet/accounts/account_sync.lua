-- Appends to the directory's stream, and gives up the writers' lock.
-- KEYS  the stream, the lock, the roster, and the outbox of events
-- ARGV  the lock's token or '' if none is needed, the entry or '' if there is none, the writer's identity,
--       and a field and a value for each event
-- Returns 0 if the lock has been lost, and then appends nothing.
if ARGV[1] ~= '' and redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
if ARGV[2] ~= '' then
  redis.call('HDEL', KEYS[3], '') -- after this, a full Valkey lets the script write
  -- Valkey was emptied since the writer's last heartbeat. Its fleet may bring its accounts, as in roster.lua.
  redis.call('HSETNX', KEYS[3], 'identity', ARGV[3])
  if redis.call('XLEN', KEYS[1]) == 0 and redis.call('HGET', KEYS[3], 'identity') ~= ARGV[3] then
    redis.call('HSET', KEYS[3], 'former', ARGV[3])
  end
  redis.call('XADD', KEYS[1], '*', 'changes', ARGV[2])
  -- Each poll reads the last entry again, to see that it is still there, so that one is empty.
  redis.call('XADD', KEYS[1], '*', 'changes', '')
  for i = 4, #ARGV, 2 do redis.call('HSET', KEYS[4], ARGV[i], ARGV[i + 1]) end
end
if ARGV[1] ~= '' then redis.call('DEL', KEYS[2]) end
return 1

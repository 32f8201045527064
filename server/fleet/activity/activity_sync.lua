-- Appends to the activity stream, and keeps it within its size.
-- KEYS  the stream, and a hash of its size and of each sender's last entry
-- ARGV  the sender, the entry's id, the entry, and the most bytes to keep
-- An entry that is sent again, because its reply was lost, is not added again.
if redis.call('HGET', KEYS[2], ARGV[1]) == ARGV[2] then return 0 end
redis.call('XADD', KEYS[1], '*', 'rows', ARGV[3])
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
local size = redis.call('HINCRBY', KEYS[2], 'bytes', #ARGV[3])
while size > tonumber(ARGV[4]) do
  local oldest = redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', 1)[1]
  if not oldest then return redis.call('DEL', KEYS[2]) end
  redis.call('XDEL', KEYS[1], oldest[1])
  size = redis.call('HINCRBY', KEYS[2], 'bytes', -#oldest[2][2])
end
return 1

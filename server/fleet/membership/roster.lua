-- A replica's heartbeat.
-- KEYS  the roster: a hash of the fleet's identity, and of each replica's last heartbeat; the directory
-- ARGV  the identity to set if there is none, the replica's id, its description or '' to leave, and 1 if
--       it has stored accounts
-- Returns TIME's reply, the identity, 1 if there was none, and the description of each live replica; or
-- nothing, if the replica's accounts are another fleet's.
local LIVE_SECONDS = 3
local time = redis.call('TIME')
local now = time[1] + time[2] / 1000000
local was_empty = redis.call('HSETNX', KEYS[1], 'identity', ARGV[1])
if ARGV[4] == '1' and redis.call('HGET', KEYS[1], 'identity') ~= ARGV[1] then
  -- A new replica found Valkey empty. The first old one to follow it vouches for the others.
  if redis.call('XLEN', KEYS[2]) == 0 then redis.call('HSET', KEYS[1], 'former', ARGV[1]) end
  if redis.call('HGET', KEYS[1], 'former') ~= ARGV[1] then return {} end
end
if ARGV[3] == '' then
  redis.call('HDEL', KEYS[1], ARGV[2])
else
  redis.call('HSET', KEYS[1], ARGV[2], struct.pack('<d', now) .. ARGV[3])
end

local reply, fields = {time, '', was_empty}, redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  if fields[i] == 'identity' then
    reply[2] = fields[i + 1]
  elseif fields[i] == 'former' then -- no heartbeat
  elseif math.abs(now - struct.unpack('<d', fields[i + 1])) < LIVE_SECONDS then
    reply[#reply + 1] = string.sub(fields[i + 1], 9)
  else
    redis.call('HDEL', KEYS[1], fields[i])
  end
end
return reply

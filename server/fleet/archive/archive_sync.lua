-- One replica's turn at the archive's exchange.
-- KEYS  a hash of the leader, and for each replica its status and a page that waits for it
-- ARGV  the replica; its status, or '' if it leaves and owes nothing; and 1 if it may lead
-- Returns the leader, the replica's page, 1 if its last status was there, and for each other replica its id, its
-- status, the ms since it posted that, and 1 if a page waits for it.
local LEAD_MS, KEPT_MS = 2000, 3600000
local call, hash, me = redis.call, KEYS[1], ARGV[1]
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

call('HDEL', hash, '') -- after this, a full Valkey lets the script write
local page = call('HGET', hash, 'p' .. me) or ''
call('HDEL', hash, 'p' .. me)
local had_status = call('HDEL', hash, 's' .. me)

local lead, leader = call('HGET', hash, 'leader'), ''
if lead and math.abs(now - struct.unpack('<d', lead)) < LEAD_MS then leader = string.sub(lead, 9) end
if leader == me or leader == '' then
  leader = ARGV[3] == '1' and me or ''
  call('HSET', hash, 'leader', struct.pack('<d', now) .. leader)
end

local reply = {leader, page, had_status}
for _, field in ipairs(call('HKEYS', hash)) do
  local id = string.match(field, '^s(%d+)$')
  local status = id and call('HGET', hash, field)
  local age = status and math.abs(now - struct.unpack('<d', status))
  if status and age > KEPT_MS then
    call('HDEL', hash, field, 'p' .. id)
  elseif status then
    reply[#reply + 1] = {id, string.sub(status, 9), age, call('HEXISTS', hash, 'p' .. id)}
  end
end
if ARGV[2] ~= '' then call('HSET', hash, 's' .. me, struct.pack('<d', now) .. ARGV[2]) end
return reply

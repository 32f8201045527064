-- A replica's heartbeat.
-- KEYS  the roster: a hash of the fleet's identity, and of each replica's last heartbeat; the directory
-- ARGV  the identity to set if there is none, the replica's field, its description or '' to leave, 1 if it
--       has stored accounts, the time in ms of its last heartbeat or 0, and that of its last balance or total or 0
-- Returns 'old' or 'foreign' if the replica may not join. Else TIME's reply, the identity, 1 if there was
-- none, how many replicas of 0.1.0 are live, and each replica's field with its description, or '' if it has
-- fallen silent.
local LIVE_SECONDS = 3
local call, roster, identity, last_beat_ms = redis.call, KEYS[1], ARGV[1], tonumber(ARGV[5])
local time = call('TIME')
local now = time[1] + time[2] / 1000000

local settings, replicas, old_count = {}, {}, 0
local fields = call('HGETALL', roster)
for i = 1, #fields, 2 do
  local field, value = fields[i], fields[i + 1]
  if not string.find(field, '%d') then
    settings[field] = value
  elseif math.abs(now - struct.unpack('<d', value)) >= LIVE_SECONDS then
    replicas[field] = ''
  elseif tonumber(field) then
    old_count = old_count + 1
  else
    replicas[field] = string.sub(value, 9)
  end
end
if old_count > 0 and not settings.format then return 'old' end

-- Balances and totals are named under the identity. A fleet that is a day old, or has accounts, is another one.
local founded_ms, last_ledger_ms = tonumber(settings.founded or 0), tonumber(ARGV[6])
local function has_older_ledger()
  return last_ledger_ms > 0 and founded_ms >= math.max(last_ledger_ms, (now - 86400) * 1000) and call('XLEN', KEYS[2]) == 0
end

call('HDEL', roster, '') -- after this, a full Valkey lets the script write
local was_empty = not settings.identity
local is_other = not was_empty and settings.identity ~= identity
if was_empty then
  call('HSET', roster, 'identity', identity, 'founded', last_beat_ms > 0 and 0 or math.floor(now * 1000))
elseif is_other and (last_beat_ms > 0 and founded_ms >= last_beat_ms or has_older_ledger()) then
  -- Valkey was emptied under this replica, and a new one found it first. That one takes this identity.
  call('HSET', roster, 'identity', identity, 'former', settings.identity, 'founded', 0)
elseif is_other and ARGV[4] == '1' and settings.former ~= identity then
  -- While the directory is empty, this replica's fleet may bring its accounts.
  if call('XLEN', KEYS[2]) > 0 then return 'foreign' end
  call('HSET', roster, 'former', identity)
end
-- The heartbeat of 0.1.0 fails on this field.
if not settings.format then call('HSET', roster, 'format', 4) end

replicas[ARGV[2]] = ARGV[3]
if ARGV[3] ~= '' then call('HSET', roster, ARGV[2], struct.pack('<d', now) .. ARGV[3]) end
local reply = {time, call('HGET', roster, 'identity'), was_empty and 1 or 0, old_count}
for field, description in pairs(replicas) do
  if description == '' then call('HDEL', roster, field) end
  reply[#reply + 1] = field
  reply[#reply + 1] = description
end
return reply

-- Deletes the expired values among a lane's next few. commit.lua has their form.
-- KEYS  the lane
-- ARGV  HSCAN's cursor, and the steady time before which they expired
-- Returns the next cursor, how many values it saw, and how many it deleted.
local TURN_BYTES = 48
local page, before, expired = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 200), tonumber(ARGV[2]), {}
local fields = page[2]
for i = 1, #fields, 2 do
  local value = fields[i + 1]
  local start = struct.unpack('<d', value) == 0 and TURN_BYTES or 0
  if #value == start or struct.unpack('<I6', value, start + 9) < before then expired[#expired + 1] = fields[i] end
end
if #expired > 0 then redis.call('HDEL', KEYS[1], unpack(expired)) end
return {page[1], #fields / 2, #expired}

-- Deletes the expired values among a hash's next few, and the pages that no value has. commit.lua has
-- their form.
-- KEYS  the hash
-- ARGV  HSCAN's cursor, and the steady time before which they expired. To purge too: an owner or '', and for each
--       limit's tag a byte that is 1 if its counters are to go
-- Returns the next cursor, how many fields it saw, how many it deleted, and how many of those were open receipts.
local TURN_BYTES, KEY_BYTES, PAGE_FIELD_BYTES, FIRST_VERSION, HAS_OWNER = 48, 12, 14, 2, 32768
local scan, before, unused = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 200), tonumber(ARGV[2]), {}

local owner, limits, lapsed = ARGV[3], ARGV[4], 0

local function is_purged(value, start)
  local tag = struct.unpack('<I2', value, start + 17)
  return string.byte(limits, tag % HAS_OWNER + 1) == 1 and
    (owner == '' or tag >= HAS_OWNER and string.sub(value, start + 19, start + 23) == owner)
end

-- Nil if it is to go, else its number of pages.
local function page_count(field, value)
  local start = struct.unpack('<d', value) == 0 and TURN_BYTES or 0
  if #value == start then return nil end
  local version, kept_until = struct.unpack('<dI6', value, start + 1)
  local has_tag = version >= FIRST_VERSION and #field == KEY_BYTES
  if kept_until < before then
    -- Only an open receipt has an owner and no limit.
    if has_tag and struct.unpack('<I2', value, start + 17) == HAS_OWNER then lapsed = lapsed + 1 end
    return nil
  end
  if not has_tag then return 0 end
  if limits and is_purged(value, start) then return nil end
  return (struct.unpack('<I2', value, start + 15))
end

local fields = scan[2]
for i = 1, #fields, 2 do
  local is_used
  if #fields[i] == PAGE_FIELD_BYTES then
    local name, number = struct.unpack('<c12I2', fields[i])
    local value = redis.call('HGET', KEYS[1], name)
    is_used = number < (value and page_count(name, value) or 0)
  else
    is_used = page_count(fields[i], fields[i + 1])
  end
  if not is_used then unused[#unused + 1] = fields[i] end
end
if #unused > 0 then redis.call('HDEL', KEYS[1], unpack(unused)) end
return {scan[1], #fields / 2, #unused, lapsed}

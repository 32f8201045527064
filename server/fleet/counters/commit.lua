-- Compares and swaps groups of values, each group wholly or not at all. It knows no algorithm.
--
-- A value is a field of its lane's hash, and starts with an 8-byte tag. A missing one matches any tag,
-- so what Valkey has lost is put back by a replica that remembers it.
--
-- Plain compare-and-swap starves the farther replicas on a hot key. So a loser writes a turn in front
-- of the value: a tag of 0, who holds it, and the oldest of those who wait for it. Both expire.
--
-- KEYS  the lanes. The first also has the sender's receipt for its last commit
-- ARGV  the sender, the start of its receipt, its ticket (lower goes first), a turn's length in ms, a
--       mode for each group, and the plan: for each lane a count, and that many times a group, a field,
--       the expected tag, and the new value or ''
-- Modes r: only compare   w: swap   W: swap, or else take a turn   h: hold all, for a later swap
--
-- Returns '+' and each group that is not done, with a letter (s: stale, h: held, b: blocked by a turn);
-- then the place in the plan, and the value, of each field that is not as expected. With no plan, it
-- returns the first of these for a commit whose reply was lost; or '', and then bars that commit.
local call, sub, take = redis.call, string.sub, struct.unpack
local me, receipt_head, ticket, turn_ms, modes, plan = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5], ARGV[6]
local TURN, NOBODY = '<dc8dc8dd', '--------'

local receipt = call('HGET', KEYS[1], me)
if receipt and sub(receipt, 1, 8) == sub(receipt_head, 1, 8) then return {sub(receipt, #receipt_head + 1)} end
if plan == '' then
  call('HSET', KEYS[1], me, receipt_head)
  return {''}
end

local now
local function read_clock()
  local time = call('TIME')
  now = time[1] * 1000 + time[2] / 1000
end

local function is_behind_waiter(turn)
  return turn.waiter ~= NOBODY and turn.waiter ~= me and turn.ticket <= ticket
end

-- Only the groups that are not simply swapped have a trouble, and only their fields a turn.
local troubles, turns, values, differs, reply = {}, {}, {}, {}, {''}
for group in string.gmatch(modes, '()h') do troubles[group] = {} end

local function trouble_of(group)
  troubles[group] = troubles[group] or {}
  return troubles[group]
end

-- The usual turn on a cluster: held by the sender, and wanted by nobody else.
local MINE = {}

local function inspect(i, group, value, expected)
  if take('<d', value) == 0 then
    if not now then read_clock() end
    local _, holder, held_until, waiter, waits_until, waiters_ticket, rest = take(TURN, value)
    local trouble, turn = trouble_of(group), MINE
    if holder ~= me or waiter ~= NOBODY then
      turn = {
        holder = held_until > now and holder or NOBODY, held_until = held_until,
        waiter = waits_until > now and waiter or NOBODY, waits_until = waits_until, ticket = waiters_ticket,
      }
      local is_taken = turn.holder ~= NOBODY and turn.holder ~= me
      trouble.is_wanted = trouble.is_wanted or is_taken or is_behind_waiter(turn)
      trouble.must_yield = trouble.must_yield or is_taken or is_behind_waiter(turn) and turn.holder ~= me
    end
    turns[i], value = turn, rest <= #value and sub(value, rest)
  end
  if value and take('<d', value) ~= expected then
    trouble_of(group).is_stale, differs[i] = true, true
    local size = #reply
    reply[size + 1], reply[size + 2] = i, value
  end
  return value
end

local groups, fields, tags, news, ends, at, last = {}, {}, {}, {}, {}, 1, 0
for lane = 1, #KEYS do
  local count
  count, at = take('<I4', plan, at)
  for i = last + 1, last + count do
    groups[i], fields[i], tags[i], news[i], at = take('<I4c12dI4c0', plan, at)
  end
  local found = count > 0 and call('HMGET', KEYS[lane], unpack(fields, last + 1, last + count))
  for i = last + 1, last + count do
    local value = found[i - last]
    if value and take('<d', value) ~= tags[i] then value = inspect(i, groups[i], value, tags[i]) end
    values[i] = value
  end
  last = last + count
  ends[lane] = last
end

local outcomes = {'+'}
for group, trouble in pairs(troubles) do
  local mode = sub(modes, group, group)
  trouble.mode = mode
  if trouble.is_stale or mode == 'h' or mode ~= 'r' and trouble.must_yield then
    trouble.letter = mode ~= 'r' and trouble.is_wanted and 'b' or mode == 'h' and 'h' or 's'
    outcomes[#outcomes + 1] = struct.pack('<I4c1', group, trouble.letter)
  end
end

local my_hold

-- What to write for a field of a troubled group, or ''.
local function resolve(i, trouble)
  local turn, letter, mode = turns[i], trouble.letter, trouble.mode
  local new = letter and '' or news[i]
  local joins = letter and mode ~= 'r' and (turn or mode == 'h' or mode == 'W' and differs[i])
  if not joins and (not turn or turn == MINE and new ~= '') then return new end
  if not now then read_clock() end
  if joins and letter ~= 'b' and (not turn or turn == MINE) then
    my_hold = my_hold or struct.pack(TURN, 0, me, now + turn_ms, NOBODY, 0, 0)
    return my_hold .. (values[i] or '')
  end

  if not turn or turn == MINE then
    turn = {holder = NOBODY, held_until = 0, waiter = NOBODY, waits_until = 0, ticket = 0}
  end
  if turn.holder == me then turn.holder = NOBODY end
  if turn.waiter == me then turn.waiter = NOBODY end
  if joins and letter ~= 'b' then
    turn.holder, turn.held_until = me, now + turn_ms
  elseif joins and not is_behind_waiter(turn) then
    turn.waiter, turn.waits_until, turn.ticket = me, now + turn_ms, ticket
  end
  local value = new ~= '' and new or values[i]
  if value and turn.holder == NOBODY and turn.waiter == NOBODY then return value end
  return struct.pack(TURN, 0, turn.holder, turn.held_until, turn.waiter, turn.waits_until, turn.ticket) .. (value or '')
end

reply[1] = table.concat(outcomes)
local writes, size = {me, receipt_head .. reply[1]}, 2
for lane = 1, #KEYS do
  for i = (ends[lane - 1] or 0) + 1, ends[lane] do
    local trouble = troubles[groups[i]]
    local new = trouble and resolve(i, trouble) or news[i]
    if new ~= '' then writes[size + 1], writes[size + 2], size = fields[i], new, size + 2 end
  end
  if size > 0 then call('HSET', KEYS[lane], unpack(writes, 1, size)) end
  size = 0
end
return reply

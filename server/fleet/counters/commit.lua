-- Compares and swaps groups of values, each group wholly or not at all. It knows no algorithm.
--
-- A value is a field of a hash, and starts with its version. One that is older than expected, or missing,
-- has been lost, and is put back by the swap. A long one has further fields, its pages.
--
-- Plain compare-and-swap starves the farther replicas on a hot key. So a loser writes a turn in front
-- of the value: a version of 0, who holds it, and the oldest of those who wait for it. Both expire.
--
-- KEYS  the hashes. The first also has the outcome of the sender's last commit, and its replica's beacon
-- ARGV  the head: the sender, the commit's id and how long to keep its outcome, its ticket (lower goes
--       first), the replica, its least beacon or 0, and a mode for each group;
--       and the plan: for each hash a count, and that many times a group, a field, the expected version,
--       and the new value or ''; then the size of its pages, and for each a group, a field and the page
-- Modes r: only compare   w: swap   W: swap, or else take a turn   h: hold all, for a later swap
--
-- Returns '+' and each group that is not done, with a letter (s: stale, h: held, b: blocked by a turn);
-- then the place in the plan, and the value, of each field that is newer than expected. With no plan, it
-- returns the first of these for a commit whose reply was lost; or '', and then bars that commit, and adds
-- the value of each further ARGV in the further KEYS. It returns '?', and does nothing, if Valkey has lost the beacon.
local call, sub, take = redis.call, string.sub, struct.unpack
local me, stamp, ticket, replica, least_beacon, modes_at = take('<c8c14dc8d', ARGV[1])
local modes, plan = sub(ARGV[1], modes_at), ARGV[2]
local TURN, TURN_MS, NOBODY, PAGE = '<dc8dc8dd', 100, '--------', '<I2c14c52'
local MOST_WORDS = 2000 -- unpack() has a limit

local own = call('HMGET', KEYS[1], me, replica)
local outcome = own[1] and sub(own[1], 1, 8) == sub(stamp, 1, 8) and sub(own[1], #stamp + 1)
if outcome and (outcome ~= '' or plan ~= '') then return {outcome} end
if plan == '' then
  call('HDEL', KEYS[1], '') -- after this, a full Valkey lets the script write
  call('HSET', KEYS[1], me, stamp)
  local reply = {''}
  for i = 2, #KEYS do reply[i] = call('HGET', KEYS[i], ARGV[i + 1]) or '' end
  return reply
end
if least_beacon > 0 and (not own[2] or take('<d', own[2]) < least_beacon) then return {'?'} end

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
  if value and take('<d', value) > expected then
    trouble_of(group).is_stale, differs[i] = true, true
    local size = #reply
    reply[size + 1], reply[size + 2] = i, value
  end
  return value
end

local groups, fields, versions, news, ends, pages, at, last = {}, {}, {}, {}, {}, {}, 1, 0
for hash = 1, #KEYS do
  local count
  count, at = take('<I4', plan, at)
  for i = last + 1, last + count do
    groups[i], fields[i], versions[i], news[i], at = take('<I2c12dI4c0', plan, at)
  end
  pages[hash], at = take('<I4c0', plan, at)
  local found = count > 0 and call('HMGET', KEYS[hash], unpack(fields, last + 1, last + count))
  for i = last + 1, last + count do
    local value = found[i - last]
    if value and take('<d', value) ~= versions[i] then value = inspect(i, groups[i], value, versions[i]) end
    values[i] = value
  end
  last = last + count
  ends[hash] = last
end

local outcomes = {'+'}
for group, trouble in pairs(troubles) do
  local mode = sub(modes, group, group)
  trouble.mode = mode
  if trouble.is_stale or mode == 'h' or mode ~= 'r' and trouble.must_yield then
    trouble.letter = mode ~= 'r' and trouble.is_wanted and 'b' or mode == 'h' and 'h' or 's'
    outcomes[#outcomes + 1] = struct.pack('<I2c1', group, trouble.letter)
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
    my_hold = my_hold or struct.pack(TURN, 0, me, now + TURN_MS, NOBODY, 0, 0)
    return my_hold .. (values[i] or '')
  end

  if not turn or turn == MINE then
    turn = {holder = NOBODY, held_until = 0, waiter = NOBODY, waits_until = 0, ticket = 0}
  end
  if turn.holder == me then turn.holder = NOBODY end
  if turn.waiter == me then turn.waiter = NOBODY end
  if joins and letter ~= 'b' then
    turn.holder, turn.held_until = me, now + TURN_MS
  elseif joins and not is_behind_waiter(turn) then
    turn.waiter, turn.waits_until, turn.ticket = me, now + TURN_MS, ticket
  end
  local value = new ~= '' and new or values[i]
  if value and turn.holder == NOBODY and turn.waiter == NOBODY then return value end
  return struct.pack(TURN, 0, turn.holder, turn.held_until, turn.waiter, turn.waits_until, turn.ticket) .. (value or '')
end

reply[1] = table.concat(outcomes)
local writes, size = {me, stamp .. reply[1]}, 2
for hash = 1, #KEYS do
  for i = (ends[hash - 1] or 0) + 1, ends[hash] do
    local trouble = troubles[groups[i]]
    local new = trouble and resolve(i, trouble) or news[i]
    if new ~= '' then writes[size + 1], writes[size + 2], size = fields[i], new, size + 2 end
  end
  local page_at = 1
  while page_at < #pages[hash] do
    local group, field, page
    group, field, page, page_at = take(PAGE, pages[hash], page_at)
    if not (troubles[group] and troubles[group].letter) then
      writes[size + 1], writes[size + 2], size = field, page, size + 2
    end
    if size >= MOST_WORDS then
      call('HSET', KEYS[hash], unpack(writes, 1, size))
      size = 0
    end
  end
  if size > 0 then call('HSET', KEYS[hash], unpack(writes, 1, size)) end
  size = 0
end
return reply

-- As much of Valkey as the counters and the roster use. It runs the product's own scripts.
-- fake_valkey.c gives it now_us() and sha1().
local NODES, SLOTS = 3, 16384
local nodes, saved, scripts, is_cluster, node = {}, {}, {}, false, nil

unpack = table.unpack
local function in_lua_terms(format) return (format:gsub('I4c0', 's4')) end
struct = {
  pack = function(format, ...) return string.pack(in_lua_terms(format), ...) end,
  unpack = function(format, ...) return string.unpack(in_lua_terms(format), ...) end,
}

local function hash_at(key)
  node[key] = node[key] or {}
  return node[key]
end

local function sorted_pairs(key)
  local fields, flat = {}, {}
  for field in pairs(hash_at(key)) do fields[#fields + 1] = field end
  table.sort(fields)
  for _, field in ipairs(fields) do
    flat[#flat + 1] = field
    flat[#flat + 1] = node[key][field]
  end
  return flat
end

local commands = {}
function commands.HGET(key, field) return hash_at(key)[field] or false end
function commands.HGETALL(key) return sorted_pairs(key) end
function commands.HSCAN(key) return {'0', sorted_pairs(key)} end
function commands.XLEN() return 0 end
function commands.TIME() return {tostring(now_us() // 1000000), tostring(now_us() % 1000000)} end
function commands.HELLO() return {'version', '9.0.0', 'mode', is_cluster and 'cluster' or 'standalone'} end

function commands.HMGET(key, ...)
  local values = {}
  for i, field in ipairs({...}) do values[i] = hash_at(key)[field] or false end
  return values
end

function commands.HSET(key, ...)
  local words = {...}
  for i = 1, #words, 2 do hash_at(key)[words[i]] = tostring(words[i + 1]) end
  return 0
end

function commands.HDEL(key, ...)
  for _, field in ipairs({...}) do hash_at(key)[field] = nil end
  return 0
end

function commands.CLUSTER()
  local ranges = {}
  for i = 1, NODES do ranges[i] = {(i - 1) * SLOTS // NODES, i * SLOTS // NODES - 1, {'valkey', i}} end
  return ranges
end

function commands.EVALSHA(sha, key_count, ...)
  if not scripts[sha] then return {err = 'NOSCRIPT'} end
  local words = {...}
  KEYS, ARGV = {unpack(words, 1, tonumber(key_count))}, {unpack(words, tonumber(key_count) + 1)}
  return scripts[sha]()
end

function commands.EVAL(source, ...)
  scripts[sha1(source)] = assert(load(source))
  return commands.EVALSHA(sha1(source), ...)
end

redis = {call = function(name, ...) return commands[name](...) end}
redis.pcall = redis.call

local function encode(value)
  if not value then return '$-1\r\n' end
  if type(value) == 'number' then return (':%d\r\n'):format(value) end
  if type(value) == 'string' then return ('$%d\r\n'):format(#value) .. value .. '\r\n' end
  if value.err then return '-' .. value.err .. '\r\n' end
  local parts = {('*%d\r\n'):format(#value)}
  for i, element in ipairs(value) do parts[i + 1] = encode(element) end
  return table.concat(parts)
end

local function copy(hashes)
  local result = {}
  for key, hash in pairs(hashes) do
    result[key] = {}
    for field, value in pairs(hash) do result[key][field] = value end
  end
  return result
end

function reset(node_count)
  is_cluster, nodes, saved = node_count > 1, {{}, {}, {}}, {{}, {}, {}}
end
function save(number) saved[number] = copy(nodes[number]) end
function roll_back(number) nodes[number] = copy(saved[number]) end
function empty(number) nodes[number], saved[number] = {}, {} end

-- Whole commands in RESP, and their replies.
function serve(number, bytes)
  node = nodes[number]
  local replies, at = {}, 1
  while at <= #bytes do
    local count, size
    count, at = bytes:match('^%*(%d+)\r\n()', at)
    local words = {}
    for i = 1, tonumber(count) do
      size, at = bytes:match('^%$(%d+)\r\n()', at)
      words[i], at = bytes:sub(at, at + size - 1), at + size + 2
    end
    replies[#replies + 1] = encode(redis.call(unpack(words)))
  end
  return table.concat(replies)
end

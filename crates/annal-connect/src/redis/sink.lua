-- Everything that Annal does in Redis. ARGV[1] names the operation, and each is atomic.
--
-- CATALOG            a hash: `format`, `live` (an id), and each generation's state under its id
-- CATALOG:ID:rows    a keyed view's hash of rows, with their keys in the sorted set CATALOG:ID:keys
-- CATALOG:ID:KEY     a key of a hand-written projection, listed in the hash CATALOG:ID
--
-- A generation exists only while the catalog has its state. What it leaves behind is swept up later.

local FORMAT = '1'
-- unpack() takes at most 8,000 values.
local CHUNK = 1000
local SAMPLE = 200
local catalog, call = KEYS[1], redis.call

local function registry(id)
  return catalog .. ':' .. id
end

local function key_in(id, key)
  return registry(id) .. ':' .. key
end

local function forget(id)
  call('HDEL', catalog, id)
  return false
end

local function save(state)
  call('HSET', catalog, state.id, cjson.encode(state))
end

-- A generation's state, unless it is gone or has lost something.
local function generation(id)
  local text = id and call('HGET', catalog, id)
  if not text then return false end
  local state = cjson.decode(text)
  local is_whole = call('HLEN', registry(id)) == state.keys
    and (state.rows == 0 or (call('HLEN', key_in(id, 'rows')) == state.rows
      and call('ZCARD', key_in(id, 'keys')) == state.rows))
  return is_whole and state or forget(id)
end

local function live()
  return generation(call('HGET', catalog, 'live'))
end

local function ids()
  local found = {}
  for _, field in ipairs(call('HKEYS', catalog)) do
    if field ~= 'format' and field ~= 'live' then found[#found + 1] = field end
  end
  return found
end

-- The state, if the claim in ARGV[2] to ARGV[5] holds.
local function claimed()
  local state = generation(ARGV[2])
  return state and state.token == ARGV[3] and state.position == ARGV[4] and state.mark == ARGV[5] and state
end

local function describe(state)
  return state and { state.id, state.edition, state.position, state.mark }
end

local function has_lost(id, key)
  return call('HGET', registry(id), key) == 'kept' and call('EXISTS', key_in(id, key)) == 0
end

local function unlist_if_expired(id, key)
  return call('EXISTS', key_in(id, key)) == 0 and call('HGET', registry(id), key) == 'expiring'
    and call('HDEL', registry(id), key) == 1
end

-- Redis undoes nothing when a script fails, so the state is out of the catalog until the commit ends.
local function begin(state)
  -- A full server refuses a script's first write only, and only if that write can use memory.
  call('HSET', catalog, 'format', FORMAT)
  forget(state.id)
  state.position, state.mark = ARGV[6], ARGV[7]
end

local function in_chunks(first, last, action)
  for from = first, last, CHUNK do action(from, math.min(from + CHUNK - 1, last)) end
end

local function fetch(id, keys, first, last)
  local rows = {}
  in_chunks(first, last, function(from, to)
    for nth, row in ipairs(call('HMGET', key_in(id, 'rows'), unpack(keys, from, to))) do
      rows[from - first + nth] = row
    end
  end)
  return rows
end

local operations = {}

function operations.live()
  return describe(live())
end

function operations.claim()
  local edition, token, new_id, identity = unpack(ARGV, 2, 5)
  call('HSET', catalog, 'format', FORMAT)
  call('SET', KEYS[2], identity, 'NX')
  local state = { id = new_id, edition = edition, position = '0', mark = '0', rows = 0, keys = 0 }
  for _, id in ipairs(ids()) do
    local other = generation(id)
    if other and other.edition == edition then state = other end
  end
  state.token = token
  save(state)
  return { describe(state), call('GET', KEYS[2]) }
end

function operations.promote()
  local state, old = claimed(), live()
  if not state then return false end
  if old and tonumber(old.position) > tonumber(state.position) then return 0 end
  call('HSET', catalog, 'live', state.id)
  for _, id in ipairs(ids()) do
    if id ~= state.id then forget(id) end
  end
  return 1
end

function operations.discard()
  return forget(ARGV[2])
end

-- It goes by the keys' names, as the lists of them may have been evicted.
function operations.sweep()
  local cursor, keys = unpack(call('SCAN', ARGV[2], 'MATCH', catalog .. ':*', 'COUNT', CHUNK))
  for _, key in ipairs(keys) do
    local id = string.match(key, '^%d+', #catalog + 2)
    if id and call('HEXISTS', catalog, id) == 0 then call('UNLINK', key) end
  end
  return cursor
end

function operations.audit()
  local state = claimed()
  if not state or call('HGET', catalog, 'live') ~= state.id then return false end
  for _, key in ipairs(call('HRANDFIELD', registry(state.id), SAMPLE)) do
    if has_lost(state.id, key) then return forget(state.id) end
    if unlist_if_expired(state.id, key) then
      state.keys = state.keys - 1
      save(state)
    end
  end
  return 1
end

function operations.load()
  local state = claimed()
  return state and fetch(state.id, ARGV, 6, #ARGV)
end

-- ARGV[8] keys to delete follow it, and then keys with their rows.
function operations.commit_rows()
  local state = claimed()
  if not state then return false end
  begin(state)
  local rows, keys, last_deleted = key_in(state.id, 'rows'), key_in(state.id, 'keys'), 8 + ARGV[8]
  in_chunks(9, last_deleted, function(from, to)
    state.rows = state.rows - call('HDEL', rows, unpack(ARGV, from, to))
    call('ZREM', keys, unpack(ARGV, from, to))
  end)
  in_chunks(last_deleted + 1, #ARGV, function(from, to)
    local added = call('HSET', rows, unpack(ARGV, from, to))
    if added == 0 then return end
    for at = from, to, 2 do ARGV[at], ARGV[at + 1] = '0', ARGV[at] end
    call('ZADD', keys, unpack(ARGV, from, to))
    state.rows = state.rows + added
  end)
  save(state)
  return 1
end

-- Up to ARGV[4] rows whose keys are between ARGV[2] and ARGV[3].
function operations.select()
  local state = live()
  if not state then return false end
  local keys = call('ZRANGEBYLEX', key_in(state.id, 'keys'), ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])
  return { describe(state), keys, fetch(state.id, keys, 1, #keys) }
end

-- From ARGV[8] on, each command is its number of words, its name, its key and its other words.
-- The answer is 0 or, if one fails, its place counted from 1 with the cause.
function operations.commit_commands()
  local state = claimed()
  if not state then return false end
  local id, starts, touched, at = state.id, {}, {}, 8
  while at <= #ARGV do
    local key = ARGV[at + 2]
    if not touched[key] and has_lost(id, key) then return forget(id) end
    starts[#starts + 1], touched[key], at = at, true, at + ARGV[at] + 1
  end
  begin(state)
  for nth, start in ipairs(starts) do
    local key = key_in(id, ARGV[start + 2])
    local reply = redis.pcall(ARGV[start + 1], key, unpack(ARGV, start + 3, start + ARGV[start]))
    if type(reply) == 'table' and reply.err then return { nth, reply.err } end
  end
  local expiring = 0
  for key in pairs(touched) do
    local time_to_live = call('PTTL', key_in(id, key))
    if time_to_live == -2 then
      call('HDEL', registry(id), key)
    else
      call('HSET', registry(id), key, time_to_live == -1 and 'kept' or 'expiring')
      if time_to_live ~= -1 then expiring = expiring + 1 end
    end
  end
  -- Audits alone would fall behind. At this rate, about half of the list at most has expired.
  for _, key in ipairs(call('HRANDFIELD', registry(id), 2 * expiring)) do unlist_if_expired(id, key) end
  state.keys = call('HLEN', registry(id))
  save(state)
  return { 0, '' }
end

-- One command, laid out as above from ARGV[2]. The answer has the position, a cause, and the reply.
function operations.query()
  local state = live()
  if not state then return false end
  if has_lost(state.id, ARGV[4]) then return forget(state.id) end
  local reply = redis.pcall(ARGV[3], key_in(state.id, ARGV[4]), unpack(ARGV, 5))
  if type(reply) == 'table' and reply.err then return { state.position, reply.err, false } end
  return { state.position, false, reply }
end

local format = call('HGET', catalog, 'format')
if format and format ~= FORMAT then
  return redis.error_reply('FORMAT ' .. catalog .. ' has format ' .. format .. ', and this build reads ' .. FORMAT)
end
return operations[ARGV[1]]()

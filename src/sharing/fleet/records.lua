-- Reads, changes or sweeps the records of conversations. records.rs has the shapes of a job.
--
-- Under the prefix: each record by its locator; `used:OWNER`, when each of an owner's records was
-- last used; `sizes`, the bytes of each record and of all; `owners`, the bytes of each owner.

local prefix, job, call = KEYS[1], cjson.decode(ARGV[1]), redis.call
local sizes, owners = prefix .. 'sizes', prefix .. 'owners'
-- What the server spends on a record beside its text.
local OVERHEAD = 500
-- All that records may take of a server that doesn't say how much memory it has.
local BLIND_CAP = 16 * 2 ^ 20
-- Limits wait while this script runs, so one run deletes no more records.
local deletions_left = 1000

if job.read then
  local records, bytes = {}, 0
  for index, locator in ipairs(job.read) do
    local record = call('GET', prefix .. locator)
    records[index] = record ~= '' and record
    bytes = bytes + (record and #record or 0)
    if bytes > job.most then break end
  end
  return records
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function used(owner) return prefix .. 'used:' .. owner end

local function total() return tonumber(call('ZSCORE', sizes, 'all') or 0) end

local function count(owner, bytes)
  call('ZINCRBY', sizes, bytes, 'all')
  if tonumber(call('ZINCRBY', owners, bytes, owner)) <= 0 then call('ZREM', owners, owner) end
end

local function delete(owner, locator)
  if call('ZREM', used(owner), locator) == 0 then return end
  count(owner, 0 - tonumber(call('ZSCORE', sizes, owner .. locator) or 0))
  call('ZREM', sizes, owner .. locator)
  -- This does what DEL does, which the fleet's user needn't be allowed.
  call('SET', prefix .. locator, '', 'PX', 1)
  deletions_left = deletions_left - 1
end

if job.sweep then
  for _, owner in ipairs(call('ZRANGE', owners, 0, -1)) do
    local expired =
      call('ZRANGEBYSCORE', used(owner), '-inf', now - job.retention, 'LIMIT', 0, deletions_left)
    for _, locator in ipairs(expired) do delete(owner, locator) end
    if deletions_left <= 0 then return 1 end
  end
  return 0
end

-- Records take at most half of the memory that everything else leaves, so limits always have room.
local function cap()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return math.min(job.most, BLIND_CAP) end
  local limit = tonumber(string.match(info, '\nmaxmemory:(%d+)') or 0)
  if limit == 0 then return job.most end
  local taken = tonumber(string.match(info, '\nused_memory:(%d+)') or 0)
  return math.min(job.most, (limit - taken + total()) / 2)
end

-- Whoever holds the most gives up the record that it used longest ago.
local function make_room(bytes)
  local most = cap() - bytes
  if most < 0 then return false end
  while total() > most do
    local owner = call('ZREVRANGE', owners, 0, 0)[1]
    if not owner then
      -- The server's own eviction has taken the list of owners.
      call('ZREM', sizes, 'all')
    elseif deletions_left <= 0 then
      return false
    else
      local oldest = call('ZRANGE', used(owner), 0, 0)[1]
      if oldest then delete(owner, oldest) else count(owner, 0 - call('ZSCORE', owners, owner)) end
    end
  end
  return true
end

for _, locator in ipairs(job.delete) do delete(job.owner, locator) end

-- Renewing copies the record, so it is done at most once an hour.
local stale = now - math.min(3600000, job.retention / 10)
for _, locator in ipairs(job.renew) do
  local last = call('ZSCORE', used(job.owner), locator)
  local record = last and tonumber(last) < stale and call('GET', prefix .. locator)
  if record then
    call('SET', prefix .. locator, record, 'PX', job.retention)
    call('ZADD', used(job.owner), now, locator)
  end
end

local bytes = 0
for at = 2, #ARGV, 2 do
  delete(job.owner, ARGV[at])
  bytes = bytes + #ARGV[at + 1] + OVERHEAD
end
if bytes > 0 and not make_room(bytes) then return 0 end
for at = 2, #ARGV, 2 do
  local locator, size = ARGV[at], #ARGV[at + 1] + OVERHEAD
  call('SET', prefix .. locator, ARGV[at + 1], 'PX', job.retention)
  call('ZADD', used(job.owner), now, locator)
  call('ZADD', sizes, size, job.owner .. locator)
  count(job.owner, size)
end
return 1

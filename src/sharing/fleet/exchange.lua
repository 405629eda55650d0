-- The one script of a fleet: takes a gateway's reports, judges its claims, and says how the scopes
-- that they name now stand. protocol.rs has the shapes. Times are milliseconds by this clock.

local prefix, channel, batch = KEYS[1], ARGV[1], cjson.decode(ARGV[2])
local me, call, format, sub = batch.member, redis.call, string.format, string.sub
local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

-- Its sender has given up on it, and has gone on without.
if now > batch.deadline then
  return redis.error_reply('LATE the request took too long to arrive')
end

-- A count is hex text: its total, then the end and the amount of each sum, the earliest first.
-- It is never taken apart, so a long one costs little more than a short one.
local END, AMOUNT = 11, 13
local SUM, ZERO, MOST, FOREVER = END + AMOUNT, string.rep('0', AMOUNT), 2 ^ 52 - 1, 2 ^ 44 - 1

local function hex(text, at, length) return tonumber(sub(text, at, at + length - 1), 16) end

local function total(count) return count and hex(count, 1, AMOUNT) or 0 end

local function expire(count)
  local at, left = AMOUNT + 1, total(count)
  while at < #count and hex(count, at, END) <= now do
    left, at = left - hex(count, at + END, AMOUNT), at + SUM
  end
  return at > SUM and format('%013x', left) .. sub(count, at) or count
end

local function add(scope, name, ends, amount)
  if ends <= now then return end
  local count = scope.counts[name] or ZERO
  local after = #count + 1
  while after > SUM and hex(count, after - SUM, END) > ends do after = after - SUM end
  local at, had, all = after, 0, total(count)
  if after > SUM and hex(count, after - SUM, END) == ends then
    at, had = after - SUM, hex(count, after - AMOUNT, AMOUNT)
  end
  amount = math.max(-had, math.min(amount, MOST - all))
  local sum = had + amount > 0 and format('%011x%013x', ends, had + amount) or ''
  scope.counts[name] =
    format('%013x', all + amount) .. sub(count, AMOUNT + 1, at - 1) .. sum .. sub(count, after)
  scope.ends = math.max(scope.ends, ends)
end

-- Adds what a gateway's copy of a count has above `floor`, from its latest sums.
local function put_back(scope, name, copy, floor)
  copy = expire(copy)
  local lacking, at = total(copy) - floor, #copy + 1 - SUM
  if lacking <= 0 then return end
  scope.put_back[name] = format('%013x', math.min(MOST, total(scope.put_back[name]) + lacking))
  while lacking > 0 and at > AMOUNT do
    local amount = math.min(lacking, hex(copy, at + END, AMOUNT))
    add(scope, name, hex(copy, at, END), amount)
    lacking, at = lacking - amount, at - SUM
  end
end

-- Each scope is read once, and written once at the end.
local scopes, opened, urgent, has_changes = {}, {}, {}, false

local function open(name)
  if scopes[name] then return scopes[name] end
  local text = call('GET', prefix .. name)
  local scope = text and cjson.decode(text) or {
    name = name, born = now, version = 0, ends = 0, sent = 0,
    holds = {}, counts = {}, put_back = {}, notes = {},
  }
  scope.version = scope.version + 1
  for member, hold in pairs(scope.holds) do
    if hold.ends <= now then scope.holds[member] = nil end
  end
  for topic, note in pairs(scope.notes) do
    if note.ends <= now then scope.notes[topic] = nil end
  end
  for count, sums in pairs(scope.counts) do scope.counts[count] = expire(sums) end
  scope.holds[me] = scope.holds[me] or { slots = 0, unsent = 0, reserved = 0, waiting = 0 }
  scope.holds[me].ends = now + batch.lease
  scopes[name], opened[#opened + 1] = scope, scope
  return scope
end

local function take_report(report)
  local scope = open(report.scope)
  local hold, copy = scope.holds[me], report.copy
  local freed = report.slots < hold.slots or report.unsent < hold.unsent or report.leave_line
  local lowered = report.reserved < hold.reserved
  hold.slots, hold.unsent, hold.reserved = report.slots, report.unsent, report.reserved
  if report.leave_line then hold.waiting = 0 end
  scope.sent = math.max(scope.sent, report.sent)
  for name, count in pairs(copy and copy.counts or {}) do
    if copy.born ~= scope.born then
      -- The scope was lost. Of all the copies, the fullest is the latest.
      put_back(scope, name, count, total(scope.put_back[name]))
    elseif copy.version >= scope.version then
      -- The server has gone back to a snapshot.
      put_back(scope, name, count, total(scope.counts[name]))
    end
  end
  for name, count in pairs(report.offers) do
    if not scope.counts[name] then put_back(scope, name, count, 0) end
  end
  for _, change in ipairs(report.changes) do
    add(scope, change[1], change[2], change[3])
    lowered, has_changes = lowered or change[3] < 0, true
  end
  for topic, note in pairs(report.notes) do
    if not scope.notes[topic] or scope.notes[topic].rank < note.rank then
      scope.notes[topic], scope.ends = note, math.max(scope.ends, note.ends)
    end
  end
  if report.urgent or (freed and scope.crowded) or (lowered and scope.low) then
    urgent[scope] = true
  end
end

-- Whether a scope has room for a part, and whether it has a slot. Gateways that wait for a slot
-- get one in turn, or the gateway that frees a slot would always be the first to ask for it.
local function fits(scope, part)
  local slots, unsent, reserved, ahead, line = 0, 0, 0, 0, 0
  local place = scope.holds[me].waiting
  for _, hold in pairs(scope.holds) do
    slots, unsent, reserved = slots + hold.slots, unsent + hold.unsent, reserved + hold.reserved
    if hold.waiting > 0 then
      line = line + 1
      if place == 0 or hold.waiting < place then ahead = ahead + 1 end
    end
  end
  local has_slot = not part.slots or slots + ahead < part.slots
  local room = has_slot
  if part.interval then
    room = room and unsent == 0 and micros / 1000 >= scope.sent + part.interval
  end
  scope.crowded = part.interval ~= nil or line > 0 or not has_slot
  scope.low = false
  for _, counter in ipairs(part.counters) do
    local used = total(scope.counts[counter.name])
    -- A call that may not fit a budget goes alone, so that the budget can be used to its end.
    local last = counter.reserves and reserved == 0 and used < counter.limit
    local spent = counter.reserves and used - reserved >= counter.limit
    room = room and not spent and (last or used + counter.needs <= counter.limit)
    scope.low = scope.low or 2 * (used + counter.needs) >= counter.limit
  end
  return room, has_slot
end

local function take(scope, part)
  local hold = scope.holds[me]
  if part.slots then hold.slots = hold.slots + 1 end
  if part.interval then
    hold.unsent = hold.unsent + 1
    scope.ends = math.max(scope.ends, now + batch.lease + math.ceil(part.interval))
  end
  for _, counter in ipairs(part.counters) do
    add(scope, counter.name, counter.ends, counter.takes)
    if counter.reserves then hold.reserved = hold.reserved + counter.takes end
    -- Gateways keep the last of a minute's room for newcomers, and so need its count as it changes.
    if counter.name:find(':60000$') and 10 * total(scope.counts[counter.name]) > 9 * counter.limit then
      urgent[scope] = true
    end
  end
end

local function judge(parts)
  local granted, passed = true, {}
  for _, part in ipairs(parts) do
    local scope = open(part.scope)
    local room, has_slot = fits(scope, part)
    local hold = scope.holds[me]
    if has_slot and hold.waiting > 0 then
      hold.waiting, passed[#passed + 1] = 0, scope
    elseif not has_slot and hold.waiting == 0 then
      hold.waiting = scope.version
    end
    granted = granted and room
  end
  if granted then
    for _, part in ipairs(parts) do take(scopes[part.scope], part) end
  else
    for _, scope in ipairs(passed) do urgent[scope] = true end
  end
  return granted and '+' or '-'
end

local verdicts, states, changed = {}, {}, prefix .. 'changed'
for _, report in ipairs(batch.reports) do take_report(report) end
for index, parts in ipairs(batch.claims) do verdicts[index] = judge(parts) end

for index, scope in ipairs(opened) do
  local hold = scope.holds[me]
  if hold.slots + hold.unsent + hold.reserved + hold.waiting == 0 then scope.holds[me] = nil end
  scope.ends = math.min(FOREVER, math.max(scope.ends, now + batch.lease))
  states[index] = cjson.encode(scope)
  if scope.ends == FOREVER then
    call('SET', prefix .. scope.name, states[index])
  else
    call('SET', prefix .. scope.name, states[index], 'PXAT', format('%d', scope.ends))
  end
  call('ZADD', changed, format('%d', micros + index), scope.name)
  if urgent[scope] then call('PUBLISH', channel, states[index]) end
end

-- If this answer is lost, the gateway reads here that it must not send the changes again.
if has_changes then
  call('SET', prefix .. 'last-batch:' .. me, format('%d', batch.number), 'EX', 86400)
end

-- A beat renews the gateway's membership, and brings it the scopes that others have changed.
local beat, members = batch.beat, prefix .. 'members'
local gateways, is_new, cursor, more = 0, 0, 0, 0
if beat then
  local moved = call('ZREMRANGEBYSCORE', members, '-inf', now)
  if beat.leave then
    moved = call('ZREM', members, me)
  else
    is_new = call('ZADD', members, now + batch.lease, me)
  end
  if moved + is_new > 0 then call('PUBLISH', channel, '') end
  gateways, cursor = call('ZCARD', members), beat.since
  local from = format('(%d', cursor)
  local page = call('ZRANGEBYSCORE', changed, from, '+inf', 'WITHSCORES', 'LIMIT', 0, beat.page)
  for at = 1, #page, 2 do
    cursor = tonumber(page[at + 1])
    if not scopes[page[at]] then states[#states + 1] = call('GET', prefix .. page[at]) or nil end
  end
  more = #page == 2 * beat.page and 1 or 0
  for _, name in ipairs(call('ZRANDMEMBER', changed, 16)) do
    if call('EXISTS', prefix .. name) == 0 then call('ZREM', changed, name) end
  end
end

return { micros, table.concat(verdicts), states, gateways, is_new, cursor, more }

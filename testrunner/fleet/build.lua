-- All that happens to a build on the server. Each call is atomic; messages.py has the shapes.
--
-- build             a hash of the header and the counters
-- work:LANE         a stream of entries' names; its consumer group has the leases and their ages
-- open, fresh       by lane, how many entries are not done, and how many were never given out
-- entries           by name, as are children, holders, deaths and done
-- leases            by number, for as long as one is held or done
-- ids               by a unit's place in the plan
-- log               a stream of the runners' events
-- marks             the failures
-- members, replies  by a runner's token; alive has those that are, by when they were heard

local KEPT = 24 * 3600
local GROUP, NOBODY, WIDEST = 'runners', 'nobody', 0
local EXCUSED, SEEN, STANDS = -2, 0, 1
local NAMES = {
  'build', 'open', 'fresh', 'entries', 'children', 'holders', 'deaths', 'done', 'leases', 'ids',
  'log', 'marks', 'members', 'replies', 'alive',
}

local request = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function call(command, name, ...)
  return redis.call(command, KEYS[1] .. name, ...)
end

local function refuse(code)
  -- This writes nothing. But a replica, whose data may be behind, answers READONLY instead.
  call('HDEL', 'build', '')
  error(code)
end

local function sound(value)
  return value or refuse('DAMAGED')
end

local function as_table(flat)
  local made = {}
  for index = 1, #flat, 2 do made[flat[index]] = flat[index + 1] end
  return made
end

-- cjson would write an empty list as an object.
local function if_any(list)
  return list[1] and list or nil
end

local build = as_table(call('HGETALL', 'build'))

local function count(name)
  return sound(tonumber(build[name] or 0))
end

local function set(name, value)
  build[name] = value
  call('HSET', 'build', name, value)
  return value
end

local function add(name, more)
  return more == 0 and count(name) or set(name, count(name) + more)
end

-- In the order in which a runner tries them: serial work first, since it cannot be divided
-- later, and then what fewer runners could take.
local function lanes()
  local found, fresh = {}, as_table(call('HGETALL', 'fresh'))
  for name, open in pairs(as_table(call('HGETALL', 'open'))) do
    local devices, kind = string.match(name, '^(%d+):(%a+)$')
    devices = sound(tonumber(devices))
    found[#found + 1] = {
      name = name, stream = 'work:' .. name, is_serial = kind == 'serial',
      devices = devices == WIDEST and count('widest') or devices,
      open = sound(tonumber(open)), fresh = sound(tonumber(fresh[name])),
    }
  end
  table.sort(found, function(a, b)
    if a.is_serial ~= b.is_serial then return a.is_serial end
    if a.devices ~= b.devices then return a.devices > b.devices end
    return a.name < b.name
  end)
  return found
end

-- Tests that need more devices than any runner has are not in the job.
local function open_entries(devices)
  local open = 0
  for _, lane in ipairs(lanes()) do
    if lane.devices <= math.max(devices, count('widest')) then open = open + lane.open end
  end
  return open
end

-- The first runner of a build without work still has to leave its account of the job.
local function has_ended(devices)
  return count('joined') > 0 and (build.stop ~= nil or open_entries(devices) == 0)
end

local function keep()
  for _, name in ipairs(NAMES) do call('EXPIRE', name, KEPT) end
  for _, name in ipairs(call('HKEYS', 'open')) do call('EXPIRE', 'work:' .. name, KEPT) end
end

local function post(posting)
  local stream = 'work:' .. posting.lane
  if call('HEXISTS', 'open', posting.lane) == 0 then
    redis.call('XGROUP', 'CREATE', KEYS[1] .. stream, GROUP, 0, 'MKSTREAM')
  end
  call('HSET', 'entries', posting.name, posting.entry)
  call('XADD', stream, '*', 'name', posting.name)
  call('HINCRBY', 'open', posting.lane, 1)
  call('HINCRBY', 'fresh', posting.lane, 1)
  add('posted', 1)
end

-- Leases --

local function lease_of(number)
  local text = call('HGET', 'leases', number)
  return text and cjson.decode(text)
end

local function grant(lane, message)
  local name = sound(sound(message)[2][2])
  local number, given = add('leases', 1), {}
  call('HSET', 'leases', number, cjson.encode({name = name, lane = lane.name, id = message[1]}))
  call('HSET', 'holders', name, number)
  for child in string.gmatch(call('HGET', 'children', name) or '', '%S+') do
    given[#given + 1] = sound(call('HGET', 'entries', child))
  end
  return {
    lease = number, name = name, entry = sound(call('HGET', 'entries', name)),
    deaths = sound(tonumber(call('HGET', 'deaths', name) or 0)), given = if_any(given),
    ids = call('HGET', 'ids', string.match(name, '^%d+')) or nil,
  }
end

local function take_expired(lane, wish)
  local pending = call('XPENDING', lane.stream, GROUP, 'IDLE', count('lease'), '-', '+', 100)
  for _, held in ipairs(pending) do
    local message = sound(call('XRANGE', lane.stream, held[1], held[1])[1])
    local name = message[2][2]
    local lost = call('HGET', 'holders', name)
    local is_suspect = lost or tonumber(call('HGET', 'deaths', name) or 0) > 0
    if wish.takes_suspect or not is_suspect then
      if lost then
        call('HDEL', 'leases', lost)
        call('HINCRBY', 'deaths', name, 1)
      end
      call('XCLAIM', lane.stream, GROUP, request.token, 0, held[1], 'JUSTID')
      return grant(lane, message)
    end
  end
  -- If the open entries are not pending either, data is damaged, and all would wait for ever.
  sound(pending[1] or call('XPENDING', lane.stream, GROUP, '-', '+', 1)[1])
end

local function take(wish)
  local reclaims = now >= count('reclaims_from')
  for _, lane in ipairs(lanes()) do
    if lane.devices <= request.devices and (wish.takes_serial or not lane.is_serial) then
      local granted = reclaims and lane.open > lane.fresh and take_expired(lane, wish)
      if granted then return granted end
      if lane.fresh > 0 then
        local read = redis.call(
          'XREADGROUP', 'GROUP', GROUP, request.token, 'COUNT', 1,
          'STREAMS', KEYS[1] .. lane.stream, '>')
        call('HINCRBY', 'fresh', lane.name, -1)
        return grant(lane, sound(read)[1][2][1])
      end
    end
  end
end

local function renew(lease, consumer, age)
  call('XCLAIM', 'work:' .. lease.lane, GROUP, consumer, 0, lease.id, 'IDLE', age, 'JUSTID')
end

local function hand_back(number, lease)
  renew(lease, NOBODY, count('lease'))
  call('HDEL', 'leases', number)
  call('HDEL', 'holders', lease.name)
end

local function commit(parcel, lease)
  call('XACK', 'work:' .. lease.lane, GROUP, lease.id)
  call('HDEL', 'holders', lease.name)
  call('HSET', 'done', lease.name, parcel.lease)
  call('HINCRBY', 'open', lease.lane, -1)
  add('tests', parcel.tests)
  set('ended', now)
end

local function receive(parcel, lease, member)
  local ending = parcel['end']
  if ending == 'cut' and not build.stop then return hand_back(parcel.lease, lease) end
  if parcel.events ~= '' or parcel.coverage ~= '' then
    call('XADD', 'log', add('logged', 1) .. '-0', 'runner', member.number, 'lease', parcel.lease,
      'name', lease.name, 'events', parcel.events, 'coverage', parcel.coverage)
  end
  for name, mark in pairs(parcel.marks) do
    if mark == EXCUSED then call('ZREM', 'marks', name) else call('ZADD', 'marks', mark, name) end
  end
  for _, gift in ipairs(parcel.gifts) do
    post(gift)
    local earlier = call('HGET', 'children', lease.name) or ''
    call('HSET', 'children', lease.name, earlier .. ' ' .. gift.name)
  end
  if parcel.ids ~= '' then call('HSETNX', 'ids', string.match(lease.name, '^%d+'), parcel.ids) end
  if ending == 'back' then hand_back(parcel.lease, lease) end
  if ending == 'done' or ending == 'cut' then commit(parcel, lease) end
end

-- Runners --

local function member_of(token)
  local text = call('HGET', 'members', token)
  return text and cjson.decode(text)
end

local function note(token, member, wish)
  for _, name in ipairs({'idle', 'backlog', 'members'}) do
    add(name, (wish[name] or 0) - (member[name] or 0))
    member[name] = wish[name]
  end
  call('HSET', 'members', token, cjson.encode(member))
end

local function forget_the_silent()
  for _, token in ipairs(call('ZRANGEBYSCORE', 'alive', '-inf', now - count('lease'))) do
    note(token, sound(member_of(token)), {})
    call('ZREM', 'alive', token)
  end
end

local function news_for(number)
  local open, waiting, unfit, fresh = 0, 0, 0, 0
  for _, lane in ipairs(lanes()) do
    if lane.devices <= request.devices then
      open, waiting = open + lane.open, waiting + (lane.is_serial and 0 or lane.fresh)
    elseif lane.devices <= count('widest') then
      unfit = unfit + lane.open
    end
    if lane.devices <= count('widest') then fresh = fresh + lane.fresh end
  end
  -- In a build that has ended, nobody is going to excuse a failure.
  local least = open + unfit == 0 and SEEN or STANDS
  local failures = call('ZRANGEBYSCORE', 'marks', least, STANDS, 'LIMIT', 0, request.wish.failures)
  return {
    runner = number, runners = call('ZCARD', 'alive'), open = open, waiting = waiting,
    unfit = unfit, tests = count('tests'), stop = build.stop,
    failed = call('ZCOUNT', 'marks', least, STANDS), failures = if_any(failures),
    demand = {
      idle = math.max(0, count('idle') - fresh), backlog = count('backlog'),
      members = count('members'),
    },
  }
end

-- Operations --

local operations = {}

function operations.status()
  return {
    epoch = build.epoch, header = build.header, lease = count('lease'), has_ended = has_ended(0),
    silence = now - count('heard'), runners = call('ZCOUNT', 'alive', now - count('lease'), 'inf'),
    entries = call('HLEN', 'done') + open_entries(0), open = open_entries(0),
    tests = count('tests'), failed = call('ZCOUNT', 'marks', STANDS, STANDS),
  }
end

function operations.publish()
  -- Before 6.2, a server takes IDLE for a syntax error, and would fail only once a runner is lost.
  local trial = redis.pcall('XPENDING', KEYS[1] .. 'work:', GROUP, 'IDLE', 0, '-', '+', 1)
  if string.find(trial.err, 'syntax') then refuse('OUTDATED') end
  for _, name in ipairs(NAMES) do sound(call('EXISTS', name) == 0) end
  for name, value in pairs(request.build) do set(name, value) end
  set('widest', 1)
  set('began', now)
  set('heard', now)
  for _, posting in ipairs(request.postings) do post(posting) end
  keep()
  return operations.status()
end

-- A runner that does not fit the build. If that has ended, its id is being used for another.
function operations.misfit()
  if has_ended(0) then set('reused', request.reason) end
  return operations.status()
end

function operations.exchange()
  local token, wish = request.token, request.wish
  local member = member_of(token)
  if not member then
    if request.turn == 1 and has_ended(request.wanted) then return news_for(0) end
    member = {number = add('joined', 1), joined = now, turn = 0}
    set('widest', math.max(count('widest'), request.wanted))
  end
  -- The connection was cut before the reply got through.
  if request.turn == member.turn then return cjson.decode(call('HGET', 'replies', token)) end
  if request.turn ~= member.turn + 1 then refuse('FORGOTTEN') end
  -- After an outage all leases look expired, so their holders get time to renew them.
  local grace = math.floor(count('lease') / 2)
  if now - count('heard') > grace then set('reclaims_from', now + grace) end

  local held, lost = {[0] = {name = ''}}, {}
  for _, claim in ipairs(request.held) do
    local number, lease = claim[1], lease_of(claim[1])
    held[number] = lease
    if lease then
      renew(lease, token, 0)
    else
      lost[#lost + 1] = number
      call('HINCRBY', 'deaths', claim[2], -1)  -- It was only late.
    end
  end
  local may_stop = request.stop ~= '' and not build.stop
  for _, number in ipairs(request.stop_under) do may_stop = may_stop and lease_of(number) end
  if may_stop then set('stop', request.stop) end
  for _, parcel in ipairs(request.parcels) do
    if held[parcel.lease] then receive(parcel, held[parcel.lease], member) end
    if parcel['end'] ~= '' then held[parcel.lease] = nil end
  end

  local grants = {}
  if request.leaves then
    for number, lease in pairs(held) do
      if number > 0 and lease then hand_back(number, lease) end
    end
  elseif wish.takes_all then
    for granted in function() return take(wish) end do grants[#grants + 1] = granted end
  elseif wish.idle > 0 and not build.stop then
    grants[1] = take(wish)
    wish.idle = wish.idle - #grants
  end

  member.turn, member.heard, member.has_left = request.turn, set('heard', now), request.leaves
  note(token, member, request.leaves and {} or wish)
  if request.leaves then call('ZREM', 'alive', token) else call('ZADD', 'alive', now, token) end
  forget_the_silent()
  local news = news_for(member.number)
  news.grants, news.lost = if_any(grants), if_any(lost)
  call('HSET', 'replies', token, cjson.encode(news))
  -- Most exchanges only renew leases, and make no key but this one.
  call('EXPIRE', 'alive', KEPT)
  if request.turn % 100 == 1 or request.parcels[1] or grants[1] or lost[1] then keep() end
  return news
end

function operations.books()
  sound(call('XLEN', 'log') == count('logged'))
  local books = {
    marks = as_table(call('ZRANGE', 'marks', 0, -1, 'WITHSCORES')), stop = build.stop,
    reused = build.reused,
    posted = count('posted'), logged = count('logged'), widest = count('widest'),
    seconds = math.max(0, count('ended') - count('began')) / 1000,
  }
  for _, name in ipairs({'entries', 'done', 'holders', 'deaths', 'members'}) do
    books[name] = as_table(call('HGETALL', name))
  end
  return books
end

function operations.page()
  local page = {}
  for index, message in ipairs(call('XRANGE', 'log', request.first, request.last)) do
    local logged = as_table(message[2])
    logged.runner, logged.lease = tonumber(logged.runner), tonumber(logged.lease)
    page[index] = logged
  end
  return {logged = if_any(page)}
end

local operation = request.operation
if next(build) == nil then
  if operation ~= 'publish' then refuse(request.epoch == '' and 'UNKNOWN' or 'FORGOTTEN') end
elseif sound(tonumber(build.schema)) ~= request.schema then
  refuse('SCHEMA')
elseif request.epoch ~= '' and request.epoch ~= build.epoch then
  refuse('FORGOTTEN')
elseif operation == 'publish' then
  operation = 'status'
end
return cjson.encode(operations[operation]())

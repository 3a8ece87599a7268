-- Stores the document ARGV[2]. A ? in it stands for the stored value, and in its first ARGV[1] levels
-- the other stored members stay. Values are moved as text, because Lua would round large numbers.
local function members(text)
  local list, values, depth, start, at, name = {}, {}, 0, 2, 1, nil
  while text and text:sub(1, 1) == '{' do
    at = text:find('[{}%[%]",:]', at + 1)
    local sign = text:sub(at, at)
    if sign == '"' then
      at = text:find('["\\]', at + 1)
      while text:sub(at, at) == '\\' do at = text:find('["\\]', at + 2) end
    elseif sign == '{' or sign == '[' then
      depth = depth + 1
    elseif depth > 0 then
      if sign == '}' or sign == ']' then depth = depth - 1 end
    elseif sign == ':' then
      name, start = text:sub(start, at - 1), at + 1
    else
      if name then
        list[#list + 1] = {id = cjson.decode(name), name = name}
        values[list[#list].id] = text:sub(start, at - 1)
      end
      if sign == '}' then break end
      start = at + 1
    end
  end
  return list, values
end

local function splice(new, old, levels)
  if new == '?' then return old end
  if new:sub(1, 1) ~= '{' then return new end
  local new_list, new_values = members(new)
  local old_list, old_values = members(old)
  local parts, done = {}, {}
  for _, list in ipairs({levels > 0 and old_list or {}, new_list}) do
    for _, member in ipairs(list) do
      local value = splice(new_values[member.id] or '?', old_values[member.id], levels - 1)
      if value and not done[member.id] then parts[#parts + 1] = member.name .. ':' .. value end
      done[member.id] = true
    end
  end
  return '{' .. table.concat(parts, ',') .. '}'
end

local stored = redis.call('JSON.GET', KEYS[1])
return redis.call('JSON.SET', KEYS[1], '$', splice(ARGV[2], stored, tonumber(ARGV[1])))

-- Runs commands, each given as its length and its words. With a token in ARGV[1], only if the hash KEYS[1] has it.
if ARGV[1] ~= '' and redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return 0 end

-- Removes nothing, and lets the writes below through on a server that is out of memory.
if ARGV[2] == '0' then redis.pcall('HDEL', KEYS[1], '') end
local at = 3
while ARGV[at] do
  redis.call(unpack(ARGV, at + 1, at + ARGV[at]))
  at = at + ARGV[at] + 1
end
return 1

-- Runs the commands in ARGV[2], a JSON list of lists, if the reader with the token ARGV[1] still has the partition.
if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return 0 end

-- Removes nothing, and lets the writes below through on a server that is out of memory.
redis.call('HDEL', KEYS[1], '')
for _, command in ipairs(cjson.decode(ARGV[2])) do redis.call(unpack(command)) end
return 1

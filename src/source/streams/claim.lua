-- Records this pipeline as a stream's owner and this session as its reader, or names the other owner.
local stream, owner, known = KEYS[1], KEYS[2], KEYS[3]
local pipeline, token = ARGV[1], ARGV[2]

local current = redis.call('HGET', owner, 'pipeline')
if current and current ~= pipeline then return current end

-- Trims nothing. A script that has begun to write may go on when the server is out of memory,
-- which is when its streams most need draining.
redis.call('XTRIM', stream, 'MINID', '0-1')
redis.call('HSET', owner, 'pipeline', pipeline, 'token', token)
redis.call('HSETNX', known, stream, '')
return false

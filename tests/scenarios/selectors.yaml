- name: each selector narrows, and the rest falls to the default job
  jobs:
    - source: {server_name: [other, SHOP], db: "regex:sh.p", schema: public, table: t}
      output: [{uses: redis.write, with: {key: {language: sql, expression: "'own:' || id"}}}]
  events:
    - {c: {id: 1}}
    - {c: {id: 2}, source: {name: third}}
    - {c: {id: 3}, source: {db: shops}}
    - {c: {id: 4}, source: {schema: null}}
  keys: {"own:1": {hash: {id: "1"}}, "t:id:2": {hash: {id: "2"}}, "t:id:3": {hash: {id: "3"}}, "t:id:4": {hash: {id: "4"}}}

- name: a pattern matches whole names, in each of its branches
  jobs:
    - {source: {table: "regex:a|b", case_insensitive: false}}
    - {source: {table: "*", exclude: "regex:.*"}}
  events: [{table: a, c: {id: 1}}, {table: ab, c: {id: 1}}, {table: B, c: {id: 1}}]
  left: 2
  keys: {"a:id:1": {hash: {id: "1"}}}

- name: a stream stops at a table that no job takes, whatever the stream is named
  jobs: [{source: {table: "*", exclude: [secret]}}]
  events:
    - {stream: "data:{rdi}:all", table: a, c: {id: 1}}
    - {stream: "data:{rdi}:all", table: SECRET, c: {id: 2}}
    - {stream: "data:{rdi}:all", table: a, c: {id: 3}}
  left: 2
  log: [no job selects the table public.SECRET]
  keys: {"a:id:1": {hash: {id: "1"}}}

- name: unmatched entries can be discarded
  config: {sources: {shop: {unmatched: discard}}}
  jobs: [{source: {table: "*", exclude: secret}}]
  events: [{stream: "data:{rdi}:all", table: secret, c: {id: 1}}, {stream: "data:{rdi}:all", c: {id: 2}}]
  keys: {"t:id:2": {hash: {id: "2"}}}

- name: a table that two patterns turn out to match is parked
  jobs: [{source: {table: "regex:a."}}, {source: {table: "regex:.b"}}]
  events: [{table: ab, c: {id: 1}}, {table: ac, c: {id: 1}}]
  status: 1
  left: 1
  log: [job0 and job1 both select]
  keys: {"ac:id:1": {hash: {id: "1"}}}

- name: several sources each read their own streams
  config: {sources: {crm: {type: external, streams: "crm:*"}, idle: {type: external, active: false}}}
  events:
    - {c: {id: 1}}
    - {stream: "crm:any", c: {id: 2}}
    - {stream: "data:{rdi}:idle.t", c: {id: 3}}
    - {stream: "data:{rdi}:shopping.t", c: {id: 4}}
  left: 2
  keys: {"t:id:1": {hash: {id: "1"}}, "t:id:2": {hash: {id: "2"}}}

- name: text that spells a number is ordered as that number, and other text fails
  jobs:
    - source: {table: t}
      transform:
        - {uses: filter, with: {language: sql, expression: price > 100}}
        - {uses: add_field, with: {field: dear, language: jmespath, expression: "price > `1000`"}}
  events: [{c: {id: 1, price: "5.00"}}, {c: {id: 2, price: "500.00"}}, {c: {id: 3, price: free}}]
  rejected: ["transform[0]"]
  keys: {"t:id:2": {hash: {id: "2", price: "500.00", dear: "0"}}}

- name: a schema declares decimals, dates, intervals and bits
  jobs:
    - source: {table: t}
      transform: [{uses: add_field, with: {field: fits, language: sql, expression: "price = 5 AND born = '2020-01-02'"}}]
  events:
    - fields:
        key: {id: 1}
        value:
          schema:
            fields:
              - field: after
                fields:
                  - {field: price, name: org.apache.kafka.connect.data.Decimal, parameters: {scale: "2"}}
                  - {field: born, name: io.debezium.time.Date}
                  - {field: span, name: io.debezium.time.MicroDuration}
                  - {field: flags, name: io.debezium.data.Bits, parameters: {length: "8"}}
          payload: {op: c, source: {table: t}, after: {price: AfQ=, born: 18263, span: 93600000000, flags: Kg==}}
  keys: {"t:id:1": {hash: {price: "5.00", born: "18263", span: P1DT2H, flags: "00101010", fits: "1"}}}

- name: a key of nulls rejects the record, unless it has a fallback
  jobs:
    - {source: {table: t}, output: [{uses: redis.write, with: {key: {language: jmespath, expression: "concat(['t:', a, ':', b])"}}}]}
    - {source: {table: u}, output: [{uses: redis.write, with: {key: {language: sql, expression: "concat('u:', a)"}}}]}
    - {source: {table: v}, output: [{uses: redis.write, with: {key: {language: jmespath, expression: "concat(['v:', a || 'none'])"}}}]}
  events:
    - {c: {id: 1, a: null, b: null}}
    - {c: {id: 2, a: x, b: null}}
    - {table: u, c: {id: 3, a: null}}
    - {table: v, c: {id: 4, a: null}}
  rejected: [the key is null, the key is null]
  keys: {"t:x:None": {hash: {id: "2", a: x}}, "v:none": {hash: {id: "4"}}}

- name: a MongoDB document may hold bare NaN and Infinity
  events:
    - fields:
        key: {id: "1"}
        value: {op: c, source: {collection: t}, after: '{"_id": 1, "a": NaN, "b": -Infinity, "c": "NaN"}'}
  keys: {"t:id:1": {hash: {_id: "1", a: NaN, b: -Infinity, c: NaN}}}

- name: a large column that SQL Server leaves out of an old row is no move
  jobs: [{source: {table: t}, output: [{uses: redis.write, with: {key: {language: sql, expression: "coalesce(slug, 'none')"}, mapping: [id]}}]}]
  events:
    - {c: {id: 1, slug: null, "n": 1}, source: {connector: sqlserver}}
    - {u: {id: 2, slug: long, "n": 2}, before: {id: 2, slug: null, "n": 1}, source: {connector: sqlserver}}
  keys: {none: {hash: {id: "1"}}, long: {hash: {id: "2"}}}

- name: Flink's settings apply unless the processor is classic
  json: true
  config: {processors: {advanced: {processor: {default.data.type: json}}}}
  events: [{c: {id: 1}}]
  keys: {"t:id:1": {json: {id: 1}}}

- name: a removal ignores case, and a table may be named with its schema
  jobs: [{source: {table: public.t}, transform: [{uses: remove_field, with: {field: password}}]}]
  events: [{c: {id: 1, Password: a, PASSWORD: b}}]
  keys: {"t:id:1": {hash: {id: "1"}}}

- name: a misspelt removal parks the stream
  jobs: [{source: {table: t}, transform: [{uses: remove_field, with: {field: pasword}}]}]
  events: [{c: {id: 1, password: a}}]
  status: 1
  left: 1
  log: ["did you mean password?"]
  keys: {}

- name: Oracle's numbers are exact, and a large object that did not change is kept
  events:
    - fields:
        key: &oracle_key
          schema: {type: struct, fields: [&id {field: ID, type: struct, name: io.debezium.data.VariableScaleDecimal}]}
          payload: {ID: {scale: 0, value: A+k=}}
        value:
          schema: &oracle_schema
            type: struct
            fields:
              - field: after
                type: struct
                fields: [*id, {field: PAY, type: string, parameters: {__debezium.source.column.type: NUMBER}}, {field: NOTES, type: string}]
          payload:
            op: c
            source: &oracle {connector: oracle, name: shop, db: ORCLPDB1, schema: HR, table: EMP, scn: "2122185"}
            after: {ID: {scale: 0, value: A+k=}, PAY: "10.50", NOTES: long}
    - fields:
        key: *oracle_key
        value:
          schema: *oracle_schema
          payload: {op: u, source: *oracle, after: {ID: {scale: 0, value: A+k=}, PAY: "11.10", NOTES: __debezium_unavailable_value}}
  keys: {"EMP:ID:1001": {hash: {ID: "1001", PAY: "11.10", NOTES: long}}}

- name: SQL Server's databases are told apart, and a new key is a delete and an insert
  jobs: [{source: {db: eu, schema: dbo, table: t}}]
  config: {sources: {shop: {unmatched: discard}}}
  events:
    - {c: {id: 1}, source: &eu {connector: sqlserver, db: eu, schema: dbo, change_lsn: "00000027:00000758:0003"}}
    - {d: {id: 1}, source: *eu}
    - {c: {id: 2}, source: *eu}
    - {c: {id: 3}, table: other, source: {connector: sqlserver, db: us, schema: dbo}}
  keys: {"t:id:2": {hash: {id: "2"}}, "other:id:3": {hash: {id: "3"}}}

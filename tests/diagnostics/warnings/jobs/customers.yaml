source: {table: Customers}
transform:
  - uses: map
    with: {language: jmespath, expression: "{name: name mail: email}"}
output:
  - uses: redis.write
    with:
      data_type: json
      on_update: merge
      key: {language: sql, expression: "'customer:' || id"}

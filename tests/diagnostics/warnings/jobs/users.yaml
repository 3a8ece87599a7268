source: {table: users, row_format: full}
transform:
  - {uses: filter, with: {language: jmespath, expression: after.active || before.active}}
  - {uses: remove_field, with: {fields: [{field: token}, {field: after.password}]}}
output:
  - {uses: redis.write, with: {mapping: [after.name]}}
  - {uses: redis.write, with: {data_type: stream, key: {language: sql, expression: "'log'"}}}

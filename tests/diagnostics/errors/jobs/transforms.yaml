source:
  table: "regex:users_("
  row_format: ful
transform:
  - uses: add_field
    with:
      field: name
      language: jmespath
      expression: |
        concat([first, ' ',
                uper(last)])
  - uses: filter
    with: {language: sql, expression: "age >= AND x", field: age}
  - uses: rename_field
    with: {from_field: a..b}
  - uses: map
    with:
      language: jmespath
      expression: {id: id, short: "left(name)"}
  - uses: redis.lookup
    with: {connection: report, cmd: SET, args: [id], language: sql, field: x}
  - uses: add_field
    with: {field: x, expression: "flor(x)", language: sql}

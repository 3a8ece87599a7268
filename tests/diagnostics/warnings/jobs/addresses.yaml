source: {table: addresses, row_format: full}
transform:
  - uses: add_field
    with: {field: country, language: sql, expression: "'FI'"}
output:
  - uses: redis.write
    with:
      data_type: json
      key: {language: jmespath, expression: "concat(['customer:', after.customer_id])"}

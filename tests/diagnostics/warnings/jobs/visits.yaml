source: {table: visits}
output:
  - uses: redis.write
    with:
      nest: {parent: {table: users}, parent_key: id, nesting_key: id, path: $.visits}

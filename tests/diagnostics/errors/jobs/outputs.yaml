source:
  table: orders
output:
  - uses: redis.write
    with:
      data_type: sorted_set
      args: {member: id, value: total}
      expire: -1
  - uses: redis.write
    with:
      key: {expression: id}
      mapping: [id, total: id]
      nest: {parent: {table: users}, parent_key: id, nesting_key: id, path: "$.orders[0]"}

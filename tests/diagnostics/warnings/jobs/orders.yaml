source: {table: orders}
output:
  - uses: redis.write
    with:
      nest: {parent: {table: customers}, parent_key: id, child_key: customer_id, nesting_key: order_id, path: $.orders}

apiVersion: rdi-operator.dev/v1alpha1
kind: RdiJob
metadata:
  name: customers
spec:
  pipeline: shop
  source:
    table: customers
  transform:
    - uses: map
      with:
        language: jmespath
        expression: "{id: id, name: concat([first_name, ' ', last_name]), email: lower(email)}"
  output:
    - uses: redis.write
      with:
        data_type: json
        key: {language: jmespath, expression: "concat(['customer:', id])"}

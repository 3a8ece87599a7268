apiVersion: rdi-operator.dev/v1alpha1
kind: RdiPipeline
metadata:
  name: shop
spec:
  sources:
    shop:
      type: external   # Debezium Server appends change events to streams in `state`
      full_rows: true  # the tables have REPLICA IDENTITY FULL
  state:
    connection:
      host: ${REDIS_HOST}
      port: ${STATE_PORT}
      password: ${REDIS_PASSWORD}
  targets:
    target:
      connection:
        host: ${REDIS_HOST}
        port: ${CACHE_PORT}
        password: ${REDIS_PASSWORD}
  secrets: [shop-redis]  # its keys fill in ${NAME}

apiVersion: rdi-operator.dev/v1alpha1
kind: RdiPipeline
metadata: {name: shop}
spec:
  sources: {shop: {type: external}}
  targets:
    cache:
      connection: {host: cache, password: hunter2}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: passed-over}
---
apiVersion: rdi-operator.dev/v1alpha1
kind: RdiJob
metadata: {name: users}
spec:
  pipeline: shop
  source: {table: users}
transform: []
---
apiVersion: rdi-operator.dev/v1
kind: RdiJob

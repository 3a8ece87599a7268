apiVersion: v2
name: rdi-operator
description: A Kubernetes operator that keeps Redis in step with a database
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [redis, cdc, debezium]

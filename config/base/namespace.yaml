apiVersion: v1
kind: Namespace
metadata:
  name: rdi-system
  labels:
    pod-security.kubernetes.io/enforce: restricted

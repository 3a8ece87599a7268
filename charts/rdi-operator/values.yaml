# The image of the operator and of all processor pods. Build it from the Dockerfile, and push it to your registry.
image:
  repository: rdi-operator
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
# Such as [{name: registry}]. Processor pods look for the same names in their own namespaces.
imagePullSecrets: []

# For pipelines with an Oracle, SQL Server or MongoDB source, or with `collector: debezium`.
collector:
  image: quay.io/debezium/server:3.6.3.Final
  # The image's own user. It is left out on OpenShift, which assigns one.
  runAsUser: 185

# One replica works, and the others stand by.
replicaCount: 2
# The only namespace to watch. Empty means all.
watchNamespace: ""
# How long the deletion of a pipeline waits for its keys to be removed.
releaseTimeoutSeconds: 60

crds:
  # Upgraded with the chart, and kept when it is uninstalled. Turn this off in all but one release of a cluster.
  install: true

# For the operator and the processors. Only debug shows the values of rows.
log:
  level: info
  format: json

resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}

networkPolicy:
  # Lets the operator reach only the API server and the processors.
  enabled: false
  apiServerPorts: [443, 6443]
  # In these, and in watchNamespace, processors take connections only from the operator and from metricsFrom.
  pipelineNamespaces: []
  # Who may scrape metrics, as the peers of a NetworkPolicy, such as [{namespaceSelector: {matchLabels: {team: sre}}}].
  metricsFrom: []

# These two need the CRDs of the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

{{- if .Values.networkPolicy.enabled }}
{{- $http := list (dict "protocol" "TCP" "port" 8080) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "rdi.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "rdi.labels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{ toJson . }}
      ports: {{ toJson $http }}
  {{- end }}
  egress:
    # A policy cannot select the API server, so its ports are open to any address.
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
    - to:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: rdi-operator, app.kubernetes.io/component: processor}
      ports: {{ toJson $http }}
{{- range append .Values.networkPolicy.pipelineNamespaces .Values.watchNamespace | compact | uniq }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "rdi.roleName" $ }}-processors
  namespace: {{ quote . }}
  labels: {{- include "rdi.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: rdi-operator, app.kubernetes.io/component: processor}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "rdi.labels" $ | nindent 14 }}
        {{- range $.Values.networkPolicy.metricsFrom }}
        - {{ toJson . }}
        {{- end }}
      ports: {{ toJson $http }}
{{- end }}
{{- end }}

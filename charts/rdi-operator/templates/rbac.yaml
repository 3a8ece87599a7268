{{- $kind := .Values.watchNamespace | empty | ternary "ClusterRole" "Role" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "rdi.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "rdi.roleName" . }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rdi.labels" . | nindent 4 }}
rules:
  - apiGroups: [rdi-operator.dev]
    resources: [rdipipelines, rdijobs]
    verbs: [list, watch]
  # A pipeline itself is patched only for its finalizer.
  - apiGroups: [rdi-operator.dev]
    resources: [rdipipelines, rdipipelines/status, rdijobs/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  # It annotates processors to have them reload, or remove a deleted pipeline's keys and slots. With none, it creates a pod for that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  # When a processor ends, it looks whether that is because its namespace is being deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "rdi.roleName" . }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rdi.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "rdi.roleName" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "rdi.name" . }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "rdi.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "rdi.name" . }}]
    verbs: [get, patch]
  # For warnings that must outlive a pipeline's namespace.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "rdi.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "rdi.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "rdi.name" . }}, namespace: {{ .Release.Namespace | quote }}}

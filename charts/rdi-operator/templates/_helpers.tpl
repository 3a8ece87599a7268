{{- define "rdi.name" -}}
{{- if contains "rdi-operator" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-rdi-operator" .Release.Name | trunc 63 | trimSuffix "-" }}{{ end -}}
{{- end }}

{{/* Releases of one name in two namespaces must not share a ClusterRole, nor a Role in a watched namespace. */}}
{{- define "rdi.roleName" -}}
{{ include "rdi.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{- define "rdi.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}:{{ if kindIs "string" $tag }}{{ $tag }}{{ else }}{{ int64 $tag }}{{ end }}
{{- end }}

{{- define "rdi.labels" -}}
app.kubernetes.io/name: rdi-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "rdi.metadata" -}}
name: {{ include "rdi.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "rdi.labels" . | nindent 2 }}
{{- end }}

{{/* A namespace holds one installation, so only cluster-scoped objects need a name of their own. */}}
{{- define "holdfast.clusterName" -}}
holdfast-{{ .Release.Namespace }}
{{- end }}

{{- define "holdfast.selector" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/component: control-plane
{{- end }}

{{- define "holdfast.labels" -}}
{{ include "holdfast.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "holdfast.metadata" -}}
name: holdfast
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "holdfast.labels" . | nindent 2 }}
{{- end }}

{{- define "holdfast.caSecret" -}}
{{ .Values.xds.caSecret | default "holdfast-ca" }}
{{- end }}

{{- define "holdfast.xdsAddress" -}}
{{- if .Values.xds.address -}}
{{ .Values.xds.address }}
{{- else if contains ":" .Values.xds.clusterIP -}}
[{{ .Values.xds.clusterIP }}]:18000
{{- else -}}
{{ .Values.xds.clusterIP | default (printf "holdfast.%s.svc" .Release.Namespace) }}:18000
{{- end }}
{{- end }}

{{/* Not empty if a real cluster lacks Gateway API. `helm template` sees no cluster, and assumes it is there. */}}
{{- define "holdfast.lacksGatewayApi" -}}
{{- if not (.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1") }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "holdfast.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "holdfast.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 18000}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              holdfast.dev/installation: {{ quote .Release.Namespace }}
        {{- with .Values.networkPolicy.xdsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    - ports: [{port: 8080}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}

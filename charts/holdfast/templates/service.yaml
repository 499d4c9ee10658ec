apiVersion: v1
kind: Service
metadata:
  {{- include "holdfast.metadata" . | nindent 2 }}
spec:
  {{- with .Values.xds.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "holdfast.selector" . | nindent 4 }}
  ports:
    - {name: xds, port: 18000, targetPort: xds}
    - {name: http, port: 8080, targetPort: http}

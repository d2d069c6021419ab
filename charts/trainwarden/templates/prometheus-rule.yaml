{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "trainwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labelsWith" (list . .Values.prometheusRule.labels) | trim | nindent 4 }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}

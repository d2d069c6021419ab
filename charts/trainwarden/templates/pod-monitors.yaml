{{- if .Values.podMonitors.enabled }}
{{- $labels := include "trainwarden.labelsWith" (list . .Values.podMonitors.labels) | trim }}
{{- $workers := .Files.Get "files/worker-endpoint.yaml" | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "trainwarden.name" . }}-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "trainwarden.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitors.interval }}
      # Its series name the namespace of the job that they are about.
      honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "trainwarden.name" . }}-workers
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: trainwarden.dev/job, operator: Exists}
  sampleLimit: {{ $workers.sampleLimit }}
  podMetricsEndpoints:
    - interval: {{ .Values.podMonitors.interval }}
      {{- toYaml $workers.endpoint | nindent 6 }}
{{- end }}

{{- if and (.Values.podDisruptionBudget).enabled (gt (int .Values.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "trainwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica that cannot start must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "trainwarden.selector" . | nindent 6 }}
{{- end }}

{{- define "trainwarden.trainingPods" -}}
- namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- else }} {}
    {{- end }}
  podSelector:
    matchExpressions:
      - {key: trainwarden.dev/job, operator: Exists}
{{- end }}

{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "trainwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "trainwarden.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{protocol: UDP, port: 8080}]
      from: {{- include "trainwarden.trainingPods" . | nindent 8 }}
    - ports: [{protocol: TCP, port: 8080}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
    - ports: [{protocol: TCP, port: 9478}]
      to: {{- include "trainwarden.trainingPods" $ | nindent 8 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* One operator serves the whole cluster, so its objects are not named after the release. */}}
{{- define "trainwarden.name" -}}trainwarden{{- end }}

{{- define "trainwarden.serviceAccount" -}}{{ include "trainwarden.name" . }}{{- end }}

{{- define "trainwarden.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toString }}
{{- end }}

{{- define "trainwarden.selector" -}}
app.kubernetes.io/name: {{ include "trainwarden.name" . }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "trainwarden.labels" -}}
app.kubernetes.io/name: {{ include "trainwarden.name" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Ours and the user's, from (list $ extra). `--set` makes numbers of some values, so all are quoted. */}}
{{- define "trainwarden.labelsWith" -}}
{{- range $key, $value := mergeOverwrite (include "trainwarden.labels" (first .) | fromYaml) (last . | default dict) }}
{{ $key }}: {{ $value | toString | quote }}
{{- end }}
{{- end }}

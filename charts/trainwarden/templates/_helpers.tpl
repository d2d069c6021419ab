{{/* One operator serves the whole cluster, so its objects are not named after the release. */}}
{{- define "trainwarden.name" -}}trainwarden{{- end }}

{{- define "trainwarden.serviceAccount" -}}{{ include "trainwarden.name" . }}{{- end }}

{{/* A values file makes a float of a tag of digits, which would print as 2.0261225e+07. */}}
{{- define "trainwarden.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}:{{ kindIs "float64" $tag | ternary (int64 $tag) $tag }}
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

{{/* What the operator may do wherever it serves TrainingJobs. */}}
{{- define "trainwarden.jobRules" -}}
- {apiGroups: [trainwarden.dev], resources: [trainingjobs], verbs: [list, watch]}
- {apiGroups: [trainwarden.dev], resources: [trainingjobs/status], verbs: [update]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, delete]}
# No delete: a claim is the user's data.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create]}
# From these, Kubernetes makes each worker's claim for GPUs that a DRA driver offers.
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch, create, delete]}
# Patch carries commands to workers; delete clears pods off dead nodes.
- {apiGroups: [""], resources: [pods], verbs: [get, patch, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
# For the logs that outlive pods. It can read none.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
# The queue hands out a namespace's quota in order.
- {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list, watch]}
{{- end }}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "trainwarden.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trainwarden.name" . }}-jobs
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
rules:
  # Placement and power-off must see every pod, and Events are also about nodes and others' workloads.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Nobody is preempted on a node that the preemptor's volumes cannot reach.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  # The GPUs that DRA drivers offer, and who holds them.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims, devicetaintrules]
    verbs: [list, watch]
  {{- if not .Values.watchNamespaces }}
  {{- include "trainwarden.jobRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "trainwarden.name" . }}-jobs
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "trainwarden.name" . }}-jobs}
subjects:
  - {kind: ServiceAccount, name: {{ include "trainwarden.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
{{- range .Values.watchNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "trainwarden.name" $ }}-jobs
  namespace: {{ quote . }}
  labels: {{- include "trainwarden.labels" $ | nindent 4 }}
rules: {{- include "trainwarden.jobRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "trainwarden.name" $ }}-jobs
  namespace: {{ quote . }}
  labels: {{- include "trainwarden.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "trainwarden.name" $ }}-jobs}
subjects:
  - {kind: ServiceAccount, name: {{ include "trainwarden.serviceAccount" $ }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "trainwarden.name" . }}-leader
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trainwarden], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "trainwarden.name" . }}-leader
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "trainwarden.name" . }}-leader}
subjects:
  - {kind: ServiceAccount, name: {{ include "trainwarden.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}

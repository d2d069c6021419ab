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
  - {apiGroups: [trainwarden.dev], resources: [trainingjobs], verbs: [list, watch]}
  - {apiGroups: [trainwarden.dev], resources: [trainingjobs/status], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, delete]}
  # No delete: a claim is the user's data.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create]}
  # Patch carries commands to workers; delete clears pods off dead nodes.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "trainwarden.name" . }}-jobs
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "trainwarden.name" . }}-jobs}
subjects:
  - {kind: ServiceAccount, name: {{ include "trainwarden.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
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

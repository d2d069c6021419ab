# A TrainingJob allows nothing that a Job does not, so the built-in roles treat the two alike.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trainwarden.name" . }}-view
  labels:
    {{- include "trainwarden.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [trainwarden.dev], resources: [trainingjobs, trainingjobs/status], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trainwarden.name" . }}-edit
  labels:
    {{- include "trainwarden.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [trainwarden.dev]
    resources: [trainingjobs]
    verbs: [create, update, patch, delete, deletecollection]
{{- with .Values.fleetViewers }}
{{- $name := printf "%s-fleet-viewers" (include "trainwarden.name" $) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "trainwarden.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [trainwarden.dev], resources: [gpumonitors], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, devicetaintrules], verbs: [list]}
  # It tells the plugin which namespace the operator is in.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [{{ include "trainwarden.name" $ }}-jobs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "trainwarden.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{- toYaml . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "trainwarden.labels" $ | nindent 4 }}
rules:
  # These cover every pod here, so give the operator a namespace of its own.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trainwarden], verbs: [get]}
  # It tells `doctor` which namespaces are served.
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ include "trainwarden.name" $ }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "trainwarden.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trainwarden.name" . }}-monitors
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
rules:
  - {apiGroups: [trainwarden.dev], resources: [gpumonitors], verbs: [list, watch]}
  - {apiGroups: [trainwarden.dev], resources: [gpumonitors/status], verbs: [update]}
  # Pools: cordon and drain a node, unless it holds someone's data.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
  - {apiGroups: [longhorn.io], resources: [replicas], verbs: [list]}
  # Reclaim: find what a pod is part of, and stop that. Of a Deployment, only the replica count can be changed.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments/scale, replicasets/scale, statefulsets/scale], verbs: [patch]}
  - {apiGroups: [kubeflow.org], resources: [notebooks], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "trainwarden.name" . }}-monitors
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "trainwarden.name" . }}-monitors}
subjects:
  - {kind: ServiceAccount, name: {{ include "trainwarden.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "trainwarden.name" . }}-monitors
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
rules:
  # The credentials that GPUMonitors name, in this namespace only.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "trainwarden.name" . }}-monitors
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "trainwarden.name" . }}-monitors}
subjects:
  - {kind: ServiceAccount, name: {{ include "trainwarden.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}

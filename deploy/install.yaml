# Generated from charts/trainwarden by `make generate`. Do not edit. Apply the CRDs first.
apiVersion: v1
kind: Namespace
metadata:
  name: trainwarden
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainwarden
  namespace: trainwarden
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-monitors
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
rules:
- apiGroups: [trainwarden.dev]
  resources: [gpumonitors]
  verbs: [list, watch]
- apiGroups: [trainwarden.dev]
  resources: [gpumonitors/status]
  verbs: [update]
- apiGroups: ['']
  resources: [nodes]
  verbs: [patch]
- apiGroups: ['']
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [list]
- apiGroups: [longhorn.io]
  resources: [replicas]
  verbs: [list]
- apiGroups: ['']
  resources: [namespaces]
  verbs: [get]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments/scale, replicasets/scale, statefulsets/scale]
  verbs: [patch]
- apiGroups: [kubeflow.org]
  resources: [notebooks]
  verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-view
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0,
    rbac.authorization.k8s.io/aggregate-to-view: 'true'}
rules:
- apiGroups: [trainwarden.dev]
  resources: [trainingjobs, trainingjobs/status]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-edit
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0,
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'}
rules:
- apiGroups: [trainwarden.dev]
  resources: [trainingjobs]
  verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-jobs
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
rules:
- apiGroups: ['']
  resources: [nodes, pods]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
- apiGroups: ['']
  resources: [persistentvolumes]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, deviceclasses, resourceclaims, devicetaintrules]
  verbs: [list, watch]
- apiGroups: [trainwarden.dev]
  resources: [trainingjobs]
  verbs: [list, watch]
- apiGroups: [trainwarden.dev]
  resources: [trainingjobs/status]
  verbs: [update]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: ['']
  resources: [services]
  verbs: [get, list, watch, create, delete]
- apiGroups: ['']
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch, create]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [get, list, watch, create, delete]
- apiGroups: ['']
  resources: [pods]
  verbs: [get, patch, delete]
- apiGroups: ['']
  resources: [pods/log]
  verbs: [get]
- apiGroups: ['']
  resources: [secrets]
  verbs: [create]
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [resourcequotas, limitranges]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainwarden-monitors
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trainwarden-monitors}
subjects:
- {kind: ServiceAccount, name: trainwarden, namespace: trainwarden}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainwarden-jobs
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trainwarden-jobs}
subjects:
- {kind: ServiceAccount, name: trainwarden, namespace: trainwarden}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainwarden-monitors
  namespace: trainwarden
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
rules:
- apiGroups: ['']
  resources: [secrets]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainwarden-leader
  namespace: trainwarden
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [trainwarden]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trainwarden-monitors
  namespace: trainwarden
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trainwarden-monitors}
subjects:
- {kind: ServiceAccount, name: trainwarden, namespace: trainwarden}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trainwarden-leader
  namespace: trainwarden
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trainwarden-leader}
subjects:
- {kind: ServiceAccount, name: trainwarden, namespace: trainwarden}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainwarden
  namespace: trainwarden
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/component: operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/component: operator}
      annotations: {prometheus.io/port: '8080', prometheus.io/scrape: 'true', trainwarden.dev/collector-image: 'trainwarden:0.1.0'}
    spec:
      serviceAccountName: trainwarden
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: trainwarden:0.1.0
        imagePullPolicy: IfNotPresent
        args: [run, --namespace=trainwarden, --image-pull-policy=IfNotPresent, --cuda-runtime-class=, --rocm-runtime-class=,
          --log-level=info, --log-format=text]
        ports:
        - {name: metrics, containerPort: 8080, protocol: TCP}
        startupProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 300
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 10
          timeoutSeconds: 10
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 10
          timeoutSeconds: 10
          failureThreshold: 6
        resources:
          limits: {memory: 512Mi}
          requests: {cpu: 50m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        env:
        - name: TRAINWARDEN_IMAGE
          valueFrom:
            fieldRef: {fieldPath: 'metadata.annotations[''trainwarden.dev/collector-image'']'}
      volumes:
      - name: tmp
        emptyDir: {medium: Memory, sizeLimit: 16Mi}

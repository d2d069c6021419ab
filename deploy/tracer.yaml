# Generated from charts/trainwarden by `make generate`. Do not edit. Optional: see docs/tracing.md.
apiVersion: v1
kind: Namespace
metadata:
  name: trainwarden-tracer
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0,
    pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainwarden-tracer
  namespace: trainwarden-tracer
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-tracer
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
  annotations: {trainwarden.dev/namespace: trainwarden-tracer}
rules:
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainwarden-tracer
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trainwarden-tracer}
subjects:
- {kind: ServiceAccount, name: trainwarden-tracer, namespace: trainwarden-tracer}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: trainwarden-tracer
  namespace: trainwarden-tracer
  labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/instance: trainwarden, app.kubernetes.io/version: 0.1.0}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/component: tracer}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainwarden, app.kubernetes.io/component: tracer}
      annotations: {container.apparmor.security.beta.kubernetes.io/tracer: unconfined}
    spec:
      serviceAccountName: trainwarden-tracer
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - {operator: Exists}
      containers:
      - name: tracer
        image: trainwarden-tracer:0.1.0
        imagePullPolicy: IfNotPresent
        args: [--node=$(NODE)]
        env:
        - name: NODE
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        readinessProbe:
          exec:
            command: [test, -e, /tmp/ready]
          periodSeconds: 10
          timeoutSeconds: 10
        resources:
          limits: {memory: 768Mi}
          requests: {cpu: 10m, memory: 96Mi}
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
            add: [BPF, PERFMON, SYS_PTRACE]
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: tmp
        emptyDir: {medium: Memory, sizeLimit: 1Mi}

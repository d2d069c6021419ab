{{- define "trainwarden.tracerNamespace" -}}{{ .Values.tracer.namespace | default "trainwarden-tracer" }}{{- end }}

{{- define "trainwarden.tracerImage" -}}
{{ .Values.tracer.image | default (regexReplaceAll ":([^:/]+)$" (include "trainwarden.image" .) "-tracer:${1}") }}
{{- end }}

{{- define "trainwarden.tracerSelector" -}}
app.kubernetes.io/name: {{ include "trainwarden.name" . }}
app.kubernetes.io/component: tracer
{{- end }}

{{- if (.Values.tracer).enabled }}
{{- /* `helm upgrade --reuse-values` brings no defaults for values that the release did not have. */}}
{{- $tracer := .Values.tracer }}
{{- $name := printf "%s-tracer" (include "trainwarden.name" .) }}
{{- $namespace := include "trainwarden.tracerNamespace" . }}
{{- $labels := include "trainwarden.labels" . }}
{{- if and (dig "createNamespace" true $tracer) (ne $namespace .Release.Namespace) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    # For `kubectl trainwarden`.
    trainwarden.dev/namespace: {{ $namespace | quote }}
rules:
  # A request is an annotation on a pod, and its answer an Event.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- range .Values.watchNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty . | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: {{ $name }}
  {{- with . }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace | quote }}}]
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "trainwarden.tracerSelector" . | nindent 6 }}
  updateStrategy:
    # No job depends on it, and a node that is off or cannot trace must not hold up the others.
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {{- include "trainwarden.tracerSelector" . | nindent 8 }}
      {{- /* The default AppArmor profile would hide trainers that run under another, such as privileged ones. */}}
      {{- $hasAppArmorField := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
      {{- if not $hasAppArmorField }}
      annotations:
        container.apparmor.security.beta.kubernetes.io/tracer: unconfined
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      hostPID: true
      nodeSelector: {{- merge (dict) ($tracer.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      tolerations: {{- dig "tolerations" (list (dict "operator" "Exists")) $tracer | toYaml | nindent 8 }}
      {{- with $tracer.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: tracer
          image: {{ include "trainwarden.tracerImage" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --node=$(NODE)
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          readinessProbe:
            exec: {command: [test, -e, /tmp/ready]}
            periodSeconds: 10
            timeoutSeconds: 10
          resources: {{- $tracer.resources | default (dict "requests" (dict "cpu" "10m" "memory" "96Mi") "limits" (dict "memory" "768Mi")) | toYaml | nindent 12 }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- if $hasAppArmorField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
            capabilities:
              drop: [ALL]
              # To load the programs; to attach them; to see the trainer's namespace and libraries.
              add: {{ concat (list "BPF" "PERFMON" "SYS_PTRACE") ($tracer.extraCapabilities | default list) | toJson }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
{{- if (.Values.networkPolicy).enabled }}
---
# It listens on no port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "trainwarden.tracerSelector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  {{- with .Values.networkPolicy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- with .Values.fleetViewers }}
{{- range $kind, $rule := dict "ClusterRole" (dict "apiGroups" (list "rbac.authorization.k8s.io") "resources" (list "clusterroles") "resourceNames" (list $name) "verbs" (list "get")) "Role" (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list")) }}
---
# For `doctor`.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}-viewers
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
rules: [{{ toJson $rule }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}-viewers
  {{- if eq $kind "Role" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}-viewers}
subjects: {{- toYaml $.Values.fleetViewers | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

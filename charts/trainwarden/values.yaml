image:
  # Training pods pull this image too, for the collector. Build it with `make image`.
  repository: trainwarden
  # Defaults to the chart's appVersion. Quote it: YAML reads 1.0 as 1.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads; the others stand by.
replicas: 1
podDisruptionBudget:
  # With several replicas, a drain takes one at a time. A lone replica gets no budget, which would block drains.
  enabled: true

# The namespaces whose TrainingJobs it serves, which must exist. Empty means all. Nodes, pods and
# GPUMonitors are watched in the whole cluster either way.
watchNamespaces: []

# The RuntimeClass of pods whose accelerator names none. k3s needs `cuda: nvidia`.
runtimeClass:
  cuda: ""
  rocm: ""

crds:
  # False if you apply crds/ yourself. They are kept on uninstall either way.
  enabled: true

# debug, info, warning or error.
logLevel: info
# text or json.
logFormat: text

serviceAccount:
  # For workload identity, such as azure.workload.identity/client-id.
  annotations: {}
podLabels: {}
podAnnotations: {}

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Variables of the operator's container, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []

# A NetworkPolicy for the operator's pods. docs/install.md has one for training pods.
networkPolicy:
  enabled: false
  # The peers that may read its metrics: Prometheus, and the API server for `kubectl trainwarden`.
  # Empty means anyone. For example: [{ipBlock: {cidr: 10.0.0.0/28}}]
  metricsFrom: []
  # Egress rules for the API server, Prometheus and pool providers; DNS and training pods are added.
  # Empty leaves egress alone.
  egress: []

# The node agent for `kubectl trainwarden trace`. It sees all processes of its node, and has the capabilities
# BPF, PERFMON and SYS_PTRACE: read docs/tracing.md first.
tracer:
  enabled: false
  # Of its own, since Pod Security must allow privileged pods there. It needs the imagePullSecrets too.
  namespace: trainwarden-tracer
  createNamespace: true
  # With its tag. Defaults to the operator's, with -tracer added to the repository.
  image: ""
  # Where it runs, such as {nvidia.com/gpu.present: "true"}. Empty means on every Linux node.
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  priorityClassName: ""
  # [SYS_ADMIN] if a trace says that its uprobes were refused, as some kernels before 6.6 do.
  extraCapabilities: []
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {memory: 768Mi}

# These two need the Prometheus Operator's CRDs. kube-prometheus-stack takes only those that are labelled
# `release: <its release name>`.
podMonitors:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}

# ConfigMaps, which Grafana's dashboard sidecar finds by their labels.
dashboards:
  enabled: true
  # Defaults to the release's.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

# RBAC subjects who may read nodes, GPUMonitors and the GPU readings of all namespaces, as
# `kubectl trainwarden` does. For example: [{kind: Group, name: researchers}]
fleetViewers: []

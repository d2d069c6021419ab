image:
  # Training pods pull this image too, for the collector. Build it with `make image`.
  repository: trainwarden
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads; the others stand by.
replicas: 1

# The RuntimeClass of pods whose accelerator names none. k3s needs `cuda: nvidia`.
runtimeClass:
  cuda: ""
  rocm: ""

crds:
  # False if you apply crds/ yourself. They are kept on uninstall either way.
  enabled: true

logLevel: info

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

# As a user of 0.1.0 could have written it.
image: {repository: example.com/trainwarden, tag: 0.1.0, pullPolicy: Always}
imagePullSecrets: [{name: registry}]
replicas: 2
runtimeClass: {cuda: nvidia, rocm: ""}
crds: {enabled: false}
logLevel: debug
serviceAccount:
  annotations: {azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000}
podLabels: {azure.workload.identity/use: "true"}
podAnnotations: {prometheus.io/scrape: "false"}
resources:
  requests: {cpu: 0.1, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {pool: system}
tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: accelerator, operator: DoesNotExist}]}]
priorityClassName: system-cluster-critical
env: [{name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://otel.example.com:4318"}]
podMonitors: {enabled: true, labels: {release: monitoring}, interval: 30s}
prometheusRule: {enabled: true, labels: {release: monitoring}}
dashboards: {enabled: true, namespace: monitoring, labels: {grafana_dashboard: "1"}, annotations: {folder: GPUs}}
fleetViewers: [{kind: Group, name: researchers}]

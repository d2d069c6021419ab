apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: webhook
spec:
  dryRun: true  # delete this once status.actions lists only what you want done
  nodeSelector: {example.com/pool: webhook}
  prometheus:
    url: http://prometheus.monitoring:9090
  pool:
    minNodes: 1
    idleFor: 30m
    webhook:
      url: https://power.example.com/nodes
      token: {name: power, key: token}

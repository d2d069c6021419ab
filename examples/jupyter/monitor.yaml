apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: idle-notebooks
spec:
  prometheus:
    url: http://prometheus.monitoring:9090
  interval: 30s
  reclaim:
    after: 2h
    warnBefore: 15m
    action: Release
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: notebooks}

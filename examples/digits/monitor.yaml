apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: rocm
spec:
  nodeSelector:
    feature.node.kubernetes.io/amd-gpu: "true"
  prometheus:
    url: http://prometheus.monitoring:9090
  interval: 2s  # the default is 30s
  idle:
    for: 15s  # the default is 10m
  pool:
    webhook:
      url: http://power.example.com/nodes

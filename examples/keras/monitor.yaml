apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: pushed-progress
spec:
  prometheus:
    url: http://prometheus.monitoring:9090
  interval: 30s
  queries:
    progress: max by (namespace, trainingjob) (train_step)

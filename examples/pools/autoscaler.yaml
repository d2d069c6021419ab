apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: autoscaler
spec:
  dryRun: true  # delete this once status.actions lists only what you want done
  nodeSelector: {karpenter.sh/nodepool: gpus}
  prometheus:
    url: http://prometheus.monitoring:9090
  reclaim:  # frees the GPUs, so that the autoscaler finds the node empty
    after: 2h
    action: Release
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: notebooks}
  pool:
    autoscaler: {}

apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: aks
spec:
  dryRun: true  # delete this once status.actions lists only what you want done
  nodeSelector: {kubernetes.azure.com/agentpool: v100}
  prometheus:
    url: http://prometheus.monitoring:9090
  pool:
    minNodes: 0
    maxNodes: 8
    idleFor: 30m
    nodeTemplate: {vendor: CUDA, model: V100, gpus: 4}  # lets a pool that is empty today grow
    aks:
      subscription: 00000000-0000-0000-0000-000000000000
      resourceGroup: my-group
      cluster: ml
      agentPool: v100

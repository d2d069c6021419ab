apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: gke
spec:
  dryRun: true  # delete this once status.actions lists only what you want done
  nodeSelector: {cloud.google.com/gke-nodepool: v100}
  prometheus:
    url: http://prometheus.monitoring:9090
  pool:
    minNodes: 0
    maxNodes: 8
    idleFor: 30m
    nodeTemplate: {vendor: CUDA, model: V100, gpus: 8}  # lets a pool that is empty today grow
    gke: {project: my-project, location: us-central1, cluster: ml, nodePool: v100}

# For GKE Standard: see docs/gke.md.

# Node upgrades drain nodes, so keep a standby.
replicas: 2

# Workload Identity Federation needs no annotation, only a node with GKE's metadata server.
nodeSelector:
  iam.gke.io/gke-metadata-server-enabled: "true"

# Off the GPU nodes, which it may remove.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}

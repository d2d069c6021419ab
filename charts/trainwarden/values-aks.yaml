# For AKS: see docs/aks.md.

# Node upgrades drain nodes, so keep a standby.
replicas: 2

# Microsoft Entra Workload ID. Also set azure.workload.identity/client-id in serviceAccount.annotations.
podLabels:
  azure.workload.identity/use: "true"

# In the system pool, off the GPU nodes that it may remove.
nodeSelector:
  kubernetes.azure.com/mode: system
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}

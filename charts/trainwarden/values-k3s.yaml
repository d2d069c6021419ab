# For k3s: see docs/k3s.md.

# k3s registers NVIDIA's runtime, but does not make it the default.
runtimeClass:
  cuda: nvidia

# On a server, which is never turned off.
nodeSelector:
  node-role.kubernetes.io/control-plane: "true"
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}

apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  name: redfish
spec:
  dryRun: true  # delete this once status.actions lists only what you want done
  nodeSelector: {example.com/pool: redfish}
  prometheus:
    url: http://prometheus.monitoring:9090
  pool:
    minNodes: 1
    idleFor: 2h  # a server takes minutes to boot
    redfish:
      secretName: bmc  # keys: username, password
      ca: {name: bmc, key: ca.crt}
      machines:
        - {node: gpu-0, url: "https://bmc-0.example.com/redfish/v1/Systems/1"}
        - {node: gpu-1, url: "https://bmc-1.example.com/redfish/v1/Systems/1"}
        - {node: gpu-2, url: "https://bmc-2.example.com/redfish/v1/Systems/1"}

apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  creationTimestamp: "2027-01-02T02:31:26Z"
  generation: 1
  name: gpus
  resourceVersion: "415"
  uid: abb574e2-4bca-4a29-8968-197baa8f7b8b
spec:
  dryRun: false
  idle:
    belowPercent: 5
    for: 3s
  interval: 1s
  nodeSelector:
    example.com/pool: gpus
  pool:
    aks:
      agentPool: v100
      cluster: ml
      resourceGroup: lab
      subscription: sub
    drainTimeout: 2m
    maxNodes: 2
    minNodes: 0
  prometheus:
    staleAfter: 5s
    timeout: 20s
    url: http://127.0.0.1:24514
  queries: {}
status:
  actions:
  - action: Draining
    message: Cordoned aks-v100-1234-vmss000000, idle for 3s, to turn it off.
    time: "2027-01-02T02:31:34Z"
  - action: NodeRemoved
    message: Deleted the machine of aks-v100-1234-vmss000000, idle for 3s.
    time: "2027-01-02T02:31:40Z"
  - action: Draining
    message: Cordoned aks-v100-1234-vmss000001, idle for 3s, to turn it off.
    time: "2027-01-02T02:31:40Z"
  - action: NodeRemoved
    message: Deleted the machine of aks-v100-1234-vmss000001, idle for 3s.
    time: "2027-01-02T02:31:46Z"
  - action: Draining
    message: Cordoned aks-v100-1234-vmss000002, idle for 3s, to turn it off.
    time: "2027-01-02T02:31:46Z"
  conditions:
  - lastTransitionTime: "2027-01-02T02:31:31Z"
    message: Turning nodes off and on as needed.
    observedGeneration: 1
    reason: ManagingPool
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-02T02:31:31Z"
    message: Prometheus has GPU series of these nodes.
    observedGeneration: 1
    reason: Reading
    status: "True"
    type: MetricsAvailable
  exporters:
  - dcgm-exporter
  faults: []
  gpus:
    allocated: 0
    busy: 0
    idle: 8
    total: 8
    unknown: 0
  idleGPUHours: 0.07
  missingMetrics: []
  nodeShape:
    allocatable:
      cpu: 64
      ephemeral-storage: 1099511627776
      memory: 549755813888
      nvidia.com/gpu@NVIDIA H100 80GB HBM3: 8
      pods: 110
    gpuMemory:
      nvidia.com/gpu@NVIDIA H100 80GB HBM3: 85520809984
    labels:
      example.com/pool: gpus
      kubernetes.io/os: linux
      nvidia.com/gpu.memory: "81559"
      nvidia.com/gpu.present: "true"
      nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    taints: []
  nodes:
  - name: aks-v100-1234-vmss000002
    reason: Empty, and being turned off (Waiting for Azure to delete aks-v100-1234-vmss000002).
    since: "2027-01-02T02:31:46Z"
    state: Draining
  observedGeneration: 1

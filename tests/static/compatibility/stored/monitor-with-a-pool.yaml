apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  creationTimestamp: '2026-12-25T11:45:12Z'
  generation: 1
  name: gpus
  resourceVersion: '436'
  uid: 69438248-eee8-4008-901b-8ff4553a5bb0
spec:
  dryRun: false
  idle:
    belowPercent: 5
    for: 3s
  interval: 1s
  nodeSelector:
    example.com/pool: gpus
  pool:
    drainTimeout: 2m
    maxNodes: 4
    minNodes: 0
    nodeTemplate:
      gpus: 2
      model: MI300X
      vendor: ROCm
    webhook:
      url: http://127.0.0.1:33463
  prometheus:
    staleAfter: 5s
    timeout: 20s
    url: http://127.0.0.1:40869
  queries: {}
  reclaim:
    action: Alert
    after: 2h
    namespaceSelector:
      matchLabels:
        team: research
    warnBefore: 15m
status:
  actions:
  - action: Draining
    message: Cordoned rocm-1, idle for 3s, to turn it off.
    time: '2026-12-25T11:45:20Z'
  - action: PoweredOff
    message: Powered off rocm-1, idle for 3s. Pods that need it bring it back.
    time: '2026-12-25T11:45:26Z'
  conditions:
  - lastTransitionTime: '2026-12-25T11:45:17Z'
    message: Turning nodes off and on as needed.
    observedGeneration: 1
    reason: ManagingPool
    status: 'True'
    type: Ready
  - lastTransitionTime: '2026-12-25T11:45:17Z'
    message: Prometheus has GPU series of these nodes.
    observedGeneration: 1
    reason: Reading
    status: 'True'
    type: MetricsAvailable
  exporters:
  - device-metrics-exporter
  faults: []
  gpus:
    allocated: 0
    busy: 0
    idle: 0
    total: 0
    unknown: 0
  idleGPUHours: 0
  nodes:
  - name: rocm-1
    reason: Turned off while idle. Pods that wait for its GPUs bring a node back.
    since: '2026-12-25T11:45:26Z'
    state: 'Off'
  observedGeneration: 1

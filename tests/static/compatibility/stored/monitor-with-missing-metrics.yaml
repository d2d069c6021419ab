apiVersion: trainwarden.dev/v1alpha1
kind: GPUMonitor
metadata:
  creationTimestamp: "2026-12-30T07:28:23Z"
  generation: 1
  name: t4
  resourceVersion: "420"
  uid: 0762880b-e5a2-4626-8721-455fd0a1d368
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
    minNodes: 0
    webhook:
      url: http://127.0.0.1:45111
  prometheus:
    staleAfter: 5s
    timeout: 20s
    url: http://127.0.0.1:21390
  queries: {}
status:
  actions:
  - action: Draining
    message: Cordoned free, idle for 3s, to turn it off.
    time: "2026-12-30T07:28:24Z"
  - action: PoweredOff
    message: Powered off free, idle for 3s. Pods that need it bring it back.
    time: "2026-12-30T07:28:30Z"
  - action: Draining
    message: Cordoned web, idle for 3s, to turn it off.
    time: "2026-12-30T07:28:30Z"
  - action: PoweredOff
    message: Powered off web, idle for 3s. Pods that need it bring it back.
    time: "2026-12-30T07:28:37Z"
  conditions:
  - lastTransitionTime: "2026-12-30T07:28:23Z"
    message: Turning nodes off and on as needed.
    observedGeneration: 1
    reason: ManagingPool
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-30T07:28:23Z"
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
    idle: 2
    total: 3
    unknown: 1
  idleGPUHours: 0.1
  missingMetrics:
  - DCGM_EXP_XID_ERRORS_COUNT
  - DCGM_FI_DEV_ECC_DBE_VOL_TOTAL
  - DCGM_FI_DEV_FB_RESERVED
  nodes:
  - name: stuck
    reason: A GPU's energy counter has stopped rising, so its exporter is stuck. Restart
      the exporter.
    since: "2026-12-30T07:28:23Z"
    state: Unknown
  - name: loaded
    reason: 'Every GPU has been below 5% for 3s. It stays on: the memory of GPU 00000000-0000-4000-8000-000000000001
      is in use, though no pod asks for the GPU; stop the process that nvidia-smi
      or amd-smi shows, or set idle.memoryBelow.'
    since: "2026-12-30T07:28:24Z"
    state: Idle
  - name: serving
    reason: 'Every GPU has been below 5% for 3s. It stays on: it holds the hostPath
      volume my-model-pv of claim it-1/my-model-pvc; move the data and delete the
      volume.'
    since: "2026-12-30T07:28:24Z"
    state: Idle
  - name: free
    reason: Turned off while idle. Pods that wait for its GPUs bring a node back.
    since: "2026-12-30T07:28:30Z"
    state: "Off"
  - name: web
    reason: Turned off while idle. Pods that wait for its GPUs bring a node back.
    since: "2026-12-30T07:28:37Z"
    state: "Off"
  observedGeneration: 1

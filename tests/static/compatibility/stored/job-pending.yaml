apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: '2026-12-25T11:45:15Z'
  generation: 1
  name: waiting
  namespace: research-2
  resourceVersion: '403'
  uid: bffb9af3-3c7b-429f-952f-61ed72886870
spec:
  accelerators:
  - vendor: CUDA
  collector:
    enabled: false
    hook: true
  command:
  - python
  - train.py
  deletePodsAfter: 24h
  framework: PyTorch
  gpusPerWorker: 8
  image: example.com/train:1
  restarts:
    limit: 3
    strategy: InPlace
  scheduleTimeout: 10m
  stall:
    action: Restart
    frozenTimeout: 3m
    timeout: 1h
  suspend: false
  template:
    metadata: {}
    spec:
      terminationGracePeriodSeconds: 0
  vendorPolicy: Sticky
  workers: 4
status:
  accelerator:
    model: NVIDIA-H100-80GB-HBM3
    vendor: CUDA
  attempt: 1
  conditions:
  - lastTransitionTime: '2026-12-25T11:45:15Z'
    message: ''
    observedGeneration: 1
    reason: Unfinished
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T11:45:15Z'
    message: ''
    observedGeneration: 1
    reason: Unfinished
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T11:45:15Z'
    message: ''
    observedGeneration: 1
    reason: NotRunning
    status: 'False'
    type: Progressing
  - lastTransitionTime: '2026-12-25T11:45:15Z'
    message: The job needs 4 x 8 CUDA; 1 node matches, with 5 free.
    observedGeneration: 1
    reason: NoMatchingNodes
    status: 'False'
    type: Scheduled
  - lastTransitionTime: '2026-12-25T11:45:15Z'
    message: 'collector.enabled is false: no hook, progress file, stacks, pod metrics or restart in place. Stalls
      are judged by stall.logPattern and GPUMonitors alone.'
    observedGeneration: 1
    reason: CollectorDisabled
    status: 'False'
    type: Watched
  - lastTransitionTime: '2026-12-25T11:45:15Z'
    message: ''
    observedGeneration: 1
    reason: Applied
    status: 'True'
    type: SpecApplied
  current:
    dump: 0
    gpusRead: false
    inPlace: false
    stalledSeconds: 0
    succeededWorkers: []
  goodput:
    lostGPUHours: 0
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 0
    trainingSeconds: 0
    updateTime: '2026-12-25T11:45:15Z'
  history: []
  learned:
    earlyCrashes: 0
    fruitlessAttempts: 0
    longestPauseSeconds: 0
    moves: 0
    queriedProgress: false
    scheduleTimeouts: 0
    suspectNodes: []
  observedGeneration: 1
  phase: Pending
  placement:
    collector: false
    jobName: waiting-1
    processes: 32
    refusedTime: '2026-12-25T11:45:15Z'
    shape: a396e7ff80e2d603
    target:
      avoidNodes: []
      choice: 0
      nodeTerms:
      - matchExpressions:
        - key: nvidia.com/gpu.product
          operator: In
          values:
          - NVIDIA-H100-80GB-HBM3
      oneNode: false
    workers: 4
  placements: 1
  reason: NoMatchingNodes
  restarts: 0
  runSeconds: 0
  submitTime: '2026-12-25T11:45:15Z'

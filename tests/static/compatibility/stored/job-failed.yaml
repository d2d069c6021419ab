apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: '2026-12-25T11:45:14Z'
  generation: 1
  name: 7b.llama-with-a-name-that-is-too-long-for-a-host
  namespace: research-2
  resourceVersion: '380'
  uid: a4e0ac4c-a208-4993-a6fe-dc958eea8d8d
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
  gpusPerWorker: 1
  image: example.com/train:1
  restarts:
    limit: 0
    strategy: InPlace
  scheduleTimeout: 10m
  stall:
    action: Restart
    frozenTimeout: 3m
    logPattern: step (?P<step>\d+)
    timeout: 1h
  suspend: false
  template:
    metadata: {}
    spec:
      terminationGracePeriodSeconds: 0
  vendorPolicy: Sticky
  workers: 2
status:
  accelerator:
    model: NVIDIA-H100-80GB-HBM3
    vendor: CUDA
  attempt: 1
  completionTime: '2026-12-25T11:45:14Z'
  conditions:
  - lastTransitionTime: '2026-12-25T11:45:14Z'
    message: ''
    observedGeneration: 1
    reason: RestartLimitReached
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T11:45:14Z'
    message: No restart is left (restarts.limit is 0). Worker 1 on cuda-1 exited with code 1
    observedGeneration: 1
    reason: RestartLimitReached
    status: 'True'
    type: Failed
  - lastTransitionTime: '2026-12-25T11:45:14Z'
    message: The job has ended.
    observedGeneration: 1
    reason: Failed
    status: 'False'
    type: Progressing
  - lastTransitionTime: '2026-12-25T11:45:14Z'
    message: Placed 2 workers on CUDA (NVIDIA-H100-80GB-HBM3).
    observedGeneration: 1
    reason: Scheduled
    status: 'True'
    type: Scheduled
  - lastTransitionTime: '2026-12-25T11:45:14Z'
    message: 'collector.enabled is false: no hook, progress file, stacks, pod metrics or restart in place. Stalls
      are judged by stall.logPattern and GPUMonitors alone.'
    observedGeneration: 1
    reason: CollectorDisabled
    status: 'False'
    type: Watched
  - lastTransitionTime: '2026-12-25T11:45:14Z'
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
  diagnosis:
    cause: Unknown
    message: 'There are no measurements of worker 0 on cuda-1: its collector is off, too old or out of reach.'
    since: '2026-12-25T11:45:14Z'
  goodput:
    lostGPUHours: 0
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 0
    trainingSeconds: 0
    updateTime: '2026-12-25T11:45:14Z'
  history:
  - attempt: 1
    charged: false
    endTime: '2026-12-25T11:45:14Z'
    exitCode: 1
    message: Worker 1 on cuda-1 exited with code 1
    node: cuda-1
    reason: Crashed
    startTime: '2026-12-25T11:45:14Z'
    worker: 1
  learned:
    earlyCrashes: 0
    fruitlessAttempts: 0
    longestPauseSeconds: 0
    moves: 0
    queriedProgress: false
    scheduleTimeouts: 0
    suspectNodes: []
  observedGeneration: 1
  phase: Failed
  placement:
    collector: false
    jobName: tj-7b-llama-with-a-name-that-is-too-160fe225-1
    processes: 2
    shape: 1da934b5ca872679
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
    workers: 2
  placements: 1
  reason: RestartLimitReached
  restarts: 0
  runSeconds: 0
  startTime: '2026-12-25T11:45:14Z'
  submitTime: '2026-12-25T11:45:14Z'

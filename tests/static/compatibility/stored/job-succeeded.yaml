apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: '2026-12-25T11:45:12Z'
  generation: 1
  name: tokenize
  namespace: research-2
  resourceVersion: '293'
  uid: 2d947ed4-cade-40e1-a08a-c468bf72da81
spec:
  accelerators:
  - vendor: CUDA
  checkpoints:
    mountPath: /checkpoints
    size: 1Gi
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
    limit: 3
    strategy: InPlace
  runID: first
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
  workers: 1
status:
  accelerator:
    model: NVIDIA-H100-80GB-HBM3
    vendor: CUDA
  attempt: 1
  checkpoints:
    claimName: tokenize-checkpoints
  completionTime: '2026-12-25T11:45:13Z'
  conditions:
  - lastTransitionTime: '2026-12-25T11:45:13Z'
    message: All workers have finished.
    observedGeneration: 1
    reason: Succeeded
    status: 'True'
    type: Complete
  - lastTransitionTime: '2026-12-25T11:45:12Z'
    message: ''
    observedGeneration: 1
    reason: Succeeded
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T11:45:13Z'
    message: The job has ended.
    observedGeneration: 1
    reason: Succeeded
    status: 'False'
    type: Progressing
  - lastTransitionTime: '2026-12-25T11:45:12Z'
    message: Placed 1 worker on CUDA (NVIDIA-H100-80GB-HBM3).
    observedGeneration: 1
    reason: Scheduled
    status: 'True'
    type: Scheduled
  - lastTransitionTime: '2026-12-25T11:45:12Z'
    message: ''
    observedGeneration: 1
    reason: Applied
    status: 'True'
    type: SpecApplied
  - lastTransitionTime: '2026-12-25T11:45:12Z'
    message: 'collector.enabled is false: no hook, progress file, stacks, pod metrics or restart in place. Stalls
      are judged by stall.logPattern and GPUMonitors alone.'
    observedGeneration: 1
    reason: CollectorDisabled
    status: 'False'
    type: Watched
  current:
    dump: 0
    gpusRead: false
    inPlace: false
    stalledSeconds: 0
    succeededWorkers: []
  diagnosis:
    cause: Unknown
    message: 'There are no measurements of worker 0 on cuda-1: its collector is off, too old or out of reach.'
    since: '2026-12-25T11:45:12Z'
  goodput:
    lostGPUHours: 0
    percent: 100
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 0
    trainingSeconds: 1
    updateTime: '2026-12-25T11:45:13Z'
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
  phase: Succeeded
  placement:
    collector: false
    jobName: tokenize-1
    processes: 1
    shape: 3202c0bcfbd5ea60
    target:
      avoidNodes: []
      choice: 0
      nodeTerms: []
      oneNode: false
    workers: 1
  placements: 1
  restarts: 0
  runID: first
  runSeconds: 1
  startTime: '2026-12-25T11:45:12Z'
  submitTime: '2026-12-25T11:45:12Z'

apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: "2027-01-01T23:29:02Z"
  generation: 1
  name: low
  namespace: default
  resourceVersion: "320"
  uid: 40f1f236-6af1-41f1-be74-c60588997bde
spec:
  accelerators:
  - nodeSelector:
      fleet: default
    vendor: CUDA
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
      terminationGracePeriodSeconds: 600
  vendorPolicy: Sticky
  workers: 2
status:
  accelerator:
    model: NVIDIA-H100-80GB-HBM3
    vendor: CUDA
  attempt: 2
  conditions:
  - lastTransitionTime: "2027-01-01T23:29:02Z"
    message: ""
    observedGeneration: 1
    reason: Unfinished
    status: "False"
    type: Complete
  - lastTransitionTime: "2027-01-01T23:29:02Z"
    message: ""
    observedGeneration: 1
    reason: Unfinished
    status: "False"
    type: Failed
  - lastTransitionTime: "2027-01-01T23:29:02Z"
    message: ""
    observedGeneration: 1
    reason: NotRunning
    status: "False"
    type: Progressing
  - lastTransitionTime: "2027-01-01T23:29:02Z"
    message: The job needs 2 x 8 CUDA; 2 nodes match, with 0 and 0 free.
    observedGeneration: 1
    reason: InsufficientGPUs
    status: "False"
    type: Scheduled
  - lastTransitionTime: "2027-01-01T23:29:02Z"
    message: 'collector.enabled is false: no hook, progress file, stacks, pod metrics
      or restart in place. Stalls are judged by stall.logPattern and GPUMonitors alone.'
    observedGeneration: 1
    reason: CollectorDisabled
    status: "False"
    type: Watched
  - lastTransitionTime: "2027-01-01T23:29:02Z"
    message: ""
    observedGeneration: 1
    reason: Applied
    status: "True"
    type: SpecApplied
  current:
    dump: 0
    exitCodeIsTrusted: false
    gpusRead: false
    heededNotices: []
    inPlace: false
    readsLog: false
    save: 0
    saveAnswered: 0
    savesOnDemand: false
    stalledSeconds: 0
    succeededWorkers: []
  diagnosis:
    cause: Unknown
    message: 'Not enough data yet: a diagnosis needs 30s of training and 5 steps.'
    pending:
      cause: Unknown
      since: "2027-01-01T23:29:02Z"
    since: "2027-01-01T23:29:02Z"
  firstAttempt: 1
  goodput:
    lostGPUHours: 0
    queuedSeconds: 1
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 0
    trainingSeconds: 0
    updateTime: "2027-01-01T23:29:03Z"
  history:
  - attempt: 1
    charged: false
    endTime: "2027-01-01T23:29:02Z"
    message: It was preempted by TrainingJob high, of priority 1000 against its own
      0
    reason: Preempted
    redoneSeconds: 0
    startTime: "2027-01-01T23:29:02Z"
    trainedSeconds: 0
  learned:
    earlyCrashes: 0
    fruitlessAttempts: 0
    longestPauseSeconds: 0
    moves: 0
    queriedProgress: false
    scheduleTimeouts: 0
    strayPods: false
    suspectNodes: []
  observedGeneration: 1
  phase: Pending
  placement:
    collector: false
    gated: false
    jobName: low-2
    processes: 16
    refusedTime: "2027-01-01T23:29:03Z"
    shape: 056c56f42e4e4e9c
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
  placements: 2
  queuePosition: 1
  reason: InsufficientGPUs
  restarts: 0
  runSeconds: 0
  startTime: "2027-01-01T23:29:02Z"
  submitTime: "2027-01-01T23:29:02Z"

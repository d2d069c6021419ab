apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: "2027-01-02T02:31:59Z"
  generation: 1
  name: job
  namespace: dump-3
  resourceVersion: "496"
  uid: 740af79a-4cb5-4a68-a222-efc237dfeb28
spec:
  accelerators:
  - models:
    - H100
    vendor: CUDA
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
    model: NVIDIA H100 80GB HBM3
    vendor: CUDA
  attempt: 1
  conditions:
  - lastTransitionTime: "2027-01-02T02:31:59Z"
    message: ""
    observedGeneration: 1
    reason: Unfinished
    status: "False"
    type: Complete
  - lastTransitionTime: "2027-01-02T02:31:59Z"
    message: ""
    observedGeneration: 1
    reason: Unfinished
    status: "False"
    type: Failed
  - lastTransitionTime: "2027-01-02T02:31:59Z"
    message: The job has given no sign of progress so far. No GPUMonitor reads its
      GPUs either, so a hang would go unnoticed. If it uses neither PyTorch, Keras
      nor tqdm, set stall.logPattern or write to $TRAINWARDEN_PROGRESS.
    observedGeneration: 1
    reason: NoProgressSignal
    status: Unknown
    type: Progressing
  - lastTransitionTime: "2027-01-02T02:31:59Z"
    message: Placed 1 worker on CUDA (NVIDIA H100 80GB HBM3).
    observedGeneration: 1
    reason: Scheduled
    status: "True"
    type: Scheduled
  - lastTransitionTime: "2027-01-02T02:31:59Z"
    message: 'collector.enabled is false: no hook, progress file, stacks, pod metrics
      or restart in place. Stalls are judged by stall.logPattern and GPUMonitors alone.'
    observedGeneration: 1
    reason: CollectorDisabled
    status: "False"
    type: Watched
  - lastTransitionTime: "2027-01-02T02:31:59Z"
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
    startTime: "2027-01-02T02:31:59Z"
    succeededWorkers: []
  diagnosis:
    cause: Unknown
    message: 'Not enough data yet: a diagnosis needs 30s of training and 5 steps.'
    pending:
      cause: Unknown
      since: "2027-01-02T02:31:59Z"
    since: "2027-01-02T02:31:59Z"
  firstAttempt: 1
  goodput:
    lostGPUHours: 0
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 0
    trainingSeconds: 0
    updateTime: "2027-01-02T02:31:59Z"
  history: []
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
  phase: Running
  placement:
    collector: false
    gated: false
    jobName: job-1
    processes: 1
    shape: a449daafb8a542f9
    target:
      avoidNodes: []
      choice: 0
      devices: nvidia.com/gpu@NVIDIA H100 80GB HBM3
      nodeTerms: []
      oneNode: false
    workers: 1
  placements: 1
  reason: NoProgressSignal
  restarts: 0
  runSeconds: 0
  startTime: "2027-01-02T02:31:59Z"
  submitTime: "2027-01-02T02:31:59Z"

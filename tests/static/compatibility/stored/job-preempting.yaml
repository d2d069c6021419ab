apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: "2027-01-01T23:29:02Z"
  generation: 1
  name: high
  namespace: default
  resourceVersion: "280"
  uid: 9310cd87-5fa6-4d38-9dfa-715182f3b8df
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
  priorityClassName: urgent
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
  workers: 2
status:
  accelerator:
    model: NVIDIA-H100-80GB-HBM3
    vendor: CUDA
  attempt: 1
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
    message: It preempts TrainingJob low, of lower priority. Victims save before they
      stop.
    observedGeneration: 1
    reason: Preempting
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
  firstAttempt: 1
  goodput:
    lostGPUHours: 0
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 0
    trainingSeconds: 0
    updateTime: "2027-01-01T23:29:02Z"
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
  phase: Pending
  placement:
    collector: false
    gated: true
    jobName: high-1
    processes: 16
    shape: a194c43ea1da0e89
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
  preemption:
    message: It preempts TrainingJob low, of lower priority.
    time: "2027-01-01T23:29:02Z"
    victims:
    - 40f1f236-6af1-41f1-be74-c60588997bde
  queuePosition: 1
  reason: Preempting
  restarts: 0
  runSeconds: 0
  submitTime: "2027-01-01T23:29:02Z"

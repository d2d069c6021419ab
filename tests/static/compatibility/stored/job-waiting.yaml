apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: '2026-12-29T21:38:04Z'
  generation: 1
  name: two
  namespace: public-1
  resourceVersion: '492'
  uid: cea1c300-4c32-4ebd-8788-90637fa4fc24
spec:
  accelerators:
  - vendor: CPU
  checkpoints:
    mountPath: /checkpoints
    save: Auto
    saveTimeout: 5m
    size: 1Gi
  collector:
    enabled: true
    hook: true
  command:
  - bash
  - /pub/run.sh
  - --report_to
  - mlflow
  data:
  - claimName: pub
    mountPath: /pub
    readOnly: false
  deletePodsAfter: 24h
  env:
  - name: OMP_NUM_THREADS
    value: '1'
  - name: LAUNCH
    value: torchrun --nproc-per-node=2
  framework: PyTorch
  gpusPerWorker: 1
  image: example.com/train:1
  restarts:
    limit: 3
    strategy: InPlace
  scheduleTimeout: 10m
  stall:
    action: Restart
    frozenTimeout: 8s
    timeout: 20m
  suspend: false
  vendorPolicy: Sticky
  workers: 1
status:
  accelerator:
    vendor: CPU
  attempt: 1
  checkpoints:
    claimName: two-checkpoints
    lastSaveTime: '2026-12-29T21:38:41Z'
    path: /checkpoints/sft/checkpoint-120
    saveSeconds: 0.1
    step: 120
  conditions:
  - lastTransitionTime: '2026-12-29T21:38:04Z'
    message: ''
    observedGeneration: 1
    reason: Unfinished
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-29T21:38:04Z'
    message: ''
    observedGeneration: 1
    reason: Unfinished
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-29T21:38:48Z'
    message: 'No progress for over 4s. It is left running while a rank can go on,
      for up to 20m (stall.timeout). The suspect is worker 0 on cuda-1: rank 0 is
      waiting for a service at /pub/lib/mlflow/utils/async_logging/async_logging_queue.py:107
      in shut_down_async_logging (shutdown); rank 1 is gone.'
    observedGeneration: 1
    reason: Waiting
    status: 'False'
    type: Progressing
  - lastTransitionTime: '2026-12-29T21:38:04Z'
    message: Placed 1 worker on CPU.
    observedGeneration: 1
    reason: Scheduled
    status: 'True'
    type: Scheduled
  - lastTransitionTime: '2026-12-29T21:38:04Z'
    message: ''
    observedGeneration: 1
    reason: Applied
    status: 'True'
    type: SpecApplied
  - lastTransitionTime: '2026-12-29T21:38:04Z'
    message: ''
    observedGeneration: 1
    reason: Watched
    status: 'True'
    type: Watched
  - lastTransitionTime: '2026-12-29T21:38:19Z'
    message: It saves before any stop, and resumes by itself.
    observedGeneration: 1
    reason: OnDemand
    status: 'True'
    type: Saving
  current:
    checkpointTime: '2026-12-29T21:38:33Z'
    dump: 0
    exitCodeIsTrusted: true
    firstStep: 0
    firstStepTime: '2026-12-29T21:38:19Z'
    gpusRead: false
    heededNotices: []
    inPlace: false
    paceOrigin:
      step: 1
      time: '2026-12-29T21:38:19Z'
    readsLog: false
    save: 0
    saveAnswered: 0
    savesOnDemand: false
    stalledSeconds: 0
    startTime: '2026-12-29T21:38:06Z'
    succeededWorkers: []
    wait:
      gist: rank 0 outside
      message: 'The suspect is worker 0 on cuda-1: rank 0 is waiting for a service
        at /pub/lib/mlflow/utils/async_logging/async_logging_queue.py:107 in shut_down_async_logging
        (shutdown); rank 1 is gone.'
      since: '2026-12-29T21:38:42Z'
      worker: 0
  diagnosis:
    cause: Unknown
    message: 'There is too little to judge by: that takes 30s of steps, and five or
      more.'
    since: '2026-12-29T21:38:06Z'
  firstAttempt: 1
  goodput:
    lostGPUHours: 0
    percent: 69
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 15
    trainingSeconds: 33
    updateTime: '2026-12-29T21:38:52Z'
  history: []
  learned:
    earlyCrashes: 0
    firstStep: 0
    fruitlessAttempts: 0
    longestPauseSeconds: 0
    moves: 0
    queriedProgress: false
    scheduleTimeouts: 0
    startupSeconds: 14
    strayPods: false
    suspectNodes: []
  observedGeneration: 1
  phase: Running
  placement:
    collector: true
    jobName: two-1
    shape: 3fffb59b6f7216fe
    target:
      avoidNodes: []
      choice: 0
      nodeTerms: []
      oneNode: false
    workers: 1
  placements: 1
  progress:
    lastProgressTime: '2026-12-29T21:38:42Z'
    loss: 5.3242
    step: 120
    totalSteps: 120
  reason: Waiting
  restarts: 0
  runSeconds: 0
  startTime: '2026-12-29T21:38:06Z'
  submitTime: '2026-12-29T21:38:04Z'

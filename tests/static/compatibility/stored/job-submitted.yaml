apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  annotations:
    trainwarden.dev/sweep-values: '{"B": "16", "E": "1"}'
  creationTimestamp: "2027-01-01T23:11:27Z"
  generation: 2
  labels:
    trainwarden.dev/sweep: tune
  name: tune-1
  namespace: try-1
  resourceVersion: "630"
  uid: dc11c374-1a44-4af4-acdd-df973b4a610f
spec:
  accelerators:
  - vendor: CUDA
  - vendor: ROCm
  checkpoints:
    claimName: saves
    mountPath: /checkpoints
    save: Auto
    saveTimeout: 5m
    subPath: tune-1
  code:
    mountPath: /code
    secretNames:
    - tune-code-8f239c1e-0
  collector:
    enabled: true
    hook: true
  command:
  - torchrun
  - ddp.py
  - $(E)
  - "1"
  - --batch_size
  - $(B)
  data:
  - claimName: environment-pytorch
    mountPath: /opt/pytorch
    readOnly: true
  deletePodsAfter: 24h
  env:
  - name: PATH
    value: /opt/pytorch/bin:/usr/local/bin:/usr/bin:/bin
  - name: PYTHONUNBUFFERED
    value: "1"
  - name: B
    value: "16"
  - name: E
    value: "1"
  framework: PyTorch
  gpusPerWorker: 1
  image: localhost/base:dev
  restarts:
    limit: 3
    strategy: InPlace
  scheduleTimeout: 10m
  stall:
    action: Restart
    frozenTimeout: 3m
    timeout: 1h
  suspend: false
  vendorPolicy: Sticky
  workers: 1
status:
  accelerator:
    model: NVIDIA-H100-80GB-HBM3
    vendor: CUDA
  attempt: 1
  checkpoints:
    claimName: saves
  completionTime: "2027-01-01T23:11:33Z"
  conditions:
  - lastTransitionTime: "2027-01-01T23:11:37Z"
    message: All workers have finished.
    observedGeneration: 2
    reason: Succeeded
    status: "True"
    type: Complete
  - lastTransitionTime: "2027-01-01T23:11:27Z"
    message: ""
    observedGeneration: 2
    reason: Succeeded
    status: "False"
    type: Failed
  - lastTransitionTime: "2027-01-01T23:11:37Z"
    message: The job has ended.
    observedGeneration: 2
    reason: Succeeded
    status: "False"
    type: Progressing
  - lastTransitionTime: "2027-01-01T23:11:27Z"
    message: Placed 1 worker on CUDA (NVIDIA-H100-80GB-HBM3).
    observedGeneration: 2
    reason: Scheduled
    status: "True"
    type: Scheduled
  - lastTransitionTime: "2027-01-01T23:11:27Z"
    message: ""
    observedGeneration: 2
    reason: Applied
    status: "True"
    type: SpecApplied
  - lastTransitionTime: "2027-01-01T23:11:27Z"
    message: ""
    observedGeneration: 2
    reason: Watched
    status: "True"
    type: Watched
  - lastTransitionTime: "2027-01-01T23:11:33Z"
    message: The script saves to /code/snapshot.pt, which is not on the checkpoint
      volume, and goes with the pod unless it is on another. Point it to /checkpoints.
    observedGeneration: 2
    reason: OutputNotOnVolume
    status: "False"
    type: Saving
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
    since: "2027-01-01T23:11:30Z"
  firstAttempt: 1
  goodput:
    lostGPUHours: 0.001
    percent: 17
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 0
    stalledSeconds: 0
    startingSeconds: 5
    trainingSeconds: 1
    updateTime: "2027-01-01T23:11:33Z"
  history: []
  learned:
    earlyCrashes: 0
    fruitlessAttempts: 0
    longestPauseSeconds: 0
    moves: 0
    queriedProgress: false
    scheduleTimeouts: 0
    startupSeconds: 3
    strayPods: false
    suspectNodes: []
    vendor: CUDA
  observedGeneration: 2
  phase: Succeeded
  placement:
    collector: true
    gated: false
    jobName: tune-1-1
    processes: 1
    shape: 448ff594e0938737
    target:
      avoidNodes: []
      choice: 0
      nodeTerms: []
      oneNode: false
    workers: 1
  placements: 1
  progress:
    lastProgressTime: "2027-01-01T23:11:32Z"
    loss: 0
    step: 128
  restarts: 0
  runSeconds: 3
  startTime: "2027-01-01T23:11:30Z"
  submitTime: "2027-01-01T23:11:27Z"

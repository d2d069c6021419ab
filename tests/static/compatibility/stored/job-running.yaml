apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: '2026-12-25T11:45:13Z'
  generation: 1
  name: bert
  namespace: research-2
  resourceVersion: '349'
  uid: 45bc7fe6-3106-4fea-bf88-681ab54c98b6
spec:
  accelerators:
  - models:
    - H100
    vendor: CUDA
  - image: example.com/train:cpu
    vendor: CPU
  args:
  - --epochs=3
  checkpoints:
    mountPath: /checkpoints
    size: 1Gi
  collector:
    enabled: true
    hook: true
  command:
  - python
  - train.py
  data:
  - claimName: corpus
    mountPath: /data
    readOnly: true
  - fromJob: tokenize
    mountPath: /tokens
    readOnly: true
  deletePodsAfter: 24h
  dependsOn:
  - tokenize
  env:
  - name: TOKEN
    valueFrom:
      secretKeyRef:
        key: token
        name: hub
  framework: PyTorch
  gpusPerWorker: 2
  image: example.com/train:1
  maxRunTime: 2d
  resources:
    requests:
      cpu: 0.5
      memory: 16Gi
  restarts:
    fatalExitCodes:
    - 2
    limit: 5
    strategy: InPlace
  scheduleTimeout: 10m
  stall:
    action: Restart
    frozenTimeout: 3m
    startupTimeout: 2h
    timeout: 1h30m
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
  attempt: 2
  checkpoints:
    claimName: bert-checkpoints
  conditions:
  - lastTransitionTime: '2026-12-25T11:45:13Z'
    message: ''
    observedGeneration: 1
    reason: Unfinished
    status: 'False'
    type: Complete
  - lastTransitionTime: '2026-12-25T11:45:13Z'
    message: ''
    observedGeneration: 1
    reason: Unfinished
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-25T11:45:14Z'
    message: The job is taking steps.
    observedGeneration: 1
    reason: Advancing
    status: 'True'
    type: Progressing
  - lastTransitionTime: '2026-12-25T11:45:14Z'
    message: Placed 1 worker on CUDA (NVIDIA-H100-80GB-HBM3).
    observedGeneration: 1
    reason: Scheduled
    status: 'True'
    type: Scheduled
  - lastTransitionTime: '2026-12-25T11:45:13Z'
    message: ''
    observedGeneration: 1
    reason: Applied
    status: 'True'
    type: SpecApplied
  - lastTransitionTime: '2026-12-25T11:45:13Z'
    message: ''
    observedGeneration: 1
    reason: Watched
    status: 'True'
    type: Watched
  current:
    dump: 0
    firstStepTime: '2026-12-25T11:45:14Z'
    gpusRead: false
    inPlace: false
    stalledSeconds: 0
    startTime: '2026-12-25T11:45:14Z'
    succeededWorkers: []
  diagnosis:
    cause: None
    message: No fault shows. Without the hook, the time within a step is not seen.
    since: '2026-12-25T11:45:14Z'
  goodput:
    lostGPUHours: 0.001
    percent: 0
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 1
    stalledSeconds: 0
    startingSeconds: 0
    trainingSeconds: 0
    updateTime: '2026-12-25T11:45:14Z'
  history:
  - attempt: 1
    charged: true
    endTime: '2026-12-25T11:45:13Z'
    exitCode: 137
    message: Worker 0 on cuda-1 ran out of memory
    node: cuda-1
    reason: OutOfMemory
    startTime: '2026-12-25T11:45:13Z'
    worker: 0
  learned:
    earlyCrashes: 0
    fruitlessAttempts: 1
    longestPauseSeconds: 0
    moves: 0
    queriedProgress: false
    scheduleTimeouts: 0
    startupSeconds: 0
    suspectNodes: []
  observedGeneration: 1
  phase: Running
  placement:
    collector: true
    jobName: bert-2
    processes: 2
    shape: 257189bd77d35d23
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
    workers: 1
  placements: 2
  progress:
    lastProgressTime: '2026-12-25T11:45:13Z'
    loss: 0.2439
    step: 360
    totalSteps: 5000
  reason: Advancing
  restarts: 1
  runSeconds: 0
  startTime: '2026-12-25T11:45:13Z'
  submitTime: '2026-12-25T11:45:13Z'

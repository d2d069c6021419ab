apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  creationTimestamp: '2026-12-29T21:38:58Z'
  generation: 1
  name: sft
  namespace: public-1
  resourceVersion: '807'
  uid: 40f55e1c-624a-4e6f-a40d-2c81db734221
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
  - none
  data:
  - claimName: pub
    mountPath: /pub
    readOnly: false
  deletePodsAfter: 24h
  env:
  - name: OMP_NUM_THREADS
    value: '1'
  - name: LAUNCH
    value: python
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
  vendorPolicy: Sticky
  workers: 1
status:
  accelerator:
    vendor: CPU
  attempt: 2
  checkpoints:
    claimName: sft-checkpoints
    lastSaveTime: '2026-12-29T21:39:51Z'
    path: /checkpoints/sft/checkpoint-200
    saveSeconds: 0
    step: 200
  completionTime: '2026-12-29T21:39:57Z'
  conditions:
  - lastTransitionTime: '2026-12-29T21:39:57Z'
    message: All workers have finished.
    observedGeneration: 1
    reason: Succeeded
    status: 'True'
    type: Complete
  - lastTransitionTime: '2026-12-29T21:38:58Z'
    message: ''
    observedGeneration: 1
    reason: Succeeded
    status: 'False'
    type: Failed
  - lastTransitionTime: '2026-12-29T21:39:57Z'
    message: The job has ended.
    observedGeneration: 1
    reason: Succeeded
    status: 'False'
    type: Progressing
  - lastTransitionTime: '2026-12-29T21:39:19Z'
    message: Placed 1 worker on CPU.
    observedGeneration: 1
    reason: Scheduled
    status: 'True'
    type: Scheduled
  - lastTransitionTime: '2026-12-29T21:38:58Z'
    message: ''
    observedGeneration: 1
    reason: Applied
    status: 'True'
    type: SpecApplied
  - lastTransitionTime: '2026-12-29T21:38:58Z'
    message: ''
    observedGeneration: 1
    reason: Watched
    status: 'True'
    type: Watched
  - lastTransitionTime: '2026-12-29T21:39:09Z'
    message: It saves before any stop, and resumes by itself.
    observedGeneration: 1
    reason: OnDemand
    status: 'True'
    type: Saving
  - lastTransitionTime: '2026-12-29T21:39:29Z'
    message: It went on from the checkpoint of step 61, /checkpoints/sft/checkpoint-61.
    observedGeneration: 1
    reason: Resumed
    status: 'True'
    type: Resumed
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
    message: 'There is too little to judge by: that takes 30s of steps, and five or
      more.'
    since: '2026-12-29T21:39:22Z'
  firstAttempt: 1
  goodput:
    lostGPUHours: 0
    percent: 63
    queuedSeconds: 0
    redoneSeconds: 0
    restartingSeconds: 11
    stalledSeconds: 0
    startingSeconds: 11
    trainingSeconds: 37
    updateTime: '2026-12-29T21:39:57Z'
  history:
  - attempt: 1
    charged: false
    checkpointTime: '2026-12-29T21:39:18Z'
    endTime: '2026-12-29T21:39:18Z'
    firstStep: 0
    firstStepTime: '2026-12-29T21:39:09Z'
    message: 'The pod of worker 0 on cuda-1 was ended by EvictionByEvictionAPI: Eviction
      API: evicting'
    node: cuda-1
    reason: Disrupted
    redoneSeconds: 0
    startTime: '2026-12-29T21:39:01Z'
    step: 61
    trainedSeconds: 9
    worker: 0
  learned:
    earlyCrashes: 0
    firstStep: 0
    fruitlessAttempts: 0
    longestPauseSeconds: 0
    moves: 0
    queriedProgress: false
    scheduleTimeouts: 0
    startupSeconds: 9
    strayPods: false
    suspectNodes: []
    vendor: CPU
  observedGeneration: 1
  phase: Succeeded
  placement:
    collector: true
    jobName: sft-2
    shape: 8db3e10618f724b4
    target:
      avoidNodes: []
      choice: 0
      nodeTerms: []
      oneNode: false
    workers: 1
  placements: 2
  progress:
    lastProgressTime: '2026-12-29T21:39:52Z'
    loss: 5.3088
    metrics:
      epoch: 1.53846
      train_loss: 3.94804
    step: 200
    totalSteps: 200
  restarts: 0
  runSeconds: 52
  startTime: '2026-12-29T21:39:01Z'
  submitTime: '2026-12-29T21:38:58Z'

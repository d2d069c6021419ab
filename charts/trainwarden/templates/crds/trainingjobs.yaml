# Generated from the models in operator/trainwarden/api by `make generate`. Do not edit.
{{- if .Values.crds.enabled }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingjobs.trainwarden.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: trainwarden.dev
  scope: Namespaced
  names:
    kind: TrainingJob
    plural: trainingjobs
    singular: trainingjob
    shortNames:
    - tj
    categories:
    - trainwarden
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Priority
      type: string
      jsonPath: .spec.priorityClassName
      priority: 1
    - name: Position
      type: integer
      jsonPath: .status.queuePosition
      priority: 1
    - name: Vendor
      type: string
      jsonPath: .status.accelerator.vendor
    - name: Model
      type: string
      jsonPath: .status.accelerator.model
      priority: 1
    - name: Workers
      type: integer
      jsonPath: .spec.workers
    - name: Step
      type: integer
      jsonPath: .status.progress.step
    - name: Total
      type: integer
      jsonPath: .status.progress.totalSteps
      priority: 1
    - name: ETA
      type: string
      jsonPath: .status.progress.estimatedCompletionTime
      priority: 1
    - name: Loss
      type: number
      jsonPath: .status.progress.loss
      priority: 1
    - name: Diagnosis
      type: string
      jsonPath: .status.diagnosis.cause
      priority: 1
    - name: Goodput
      type: integer
      jsonPath: .status.goodput.percent
      priority: 1
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A training run on ROCm or CUDA nodes that is restarted when it stalls or crashes.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A training run on ROCm or CUDA nodes that is restarted when it stalls or crashes.
            properties:
              image:
                maxLength: 512
                pattern: ^\S+$
                type: string
                description: The image, for accelerators that name none.
              command:
                description: As on a pod. Without it the image's entrypoint runs, and every restart makes new pods.
                items:
                  maxLength: 131072
                  type: string
                maxItems: 1024
                type: array
              args:
                description: As on a pod.
                items:
                  maxLength: 131072
                  type: string
                maxItems: 1024
                type: array
              env:
                description: As on a pod. These override the variables that trainwarden sets.
                items:
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    value:
                      maxLength: 131072
                      type: string
                      description: Its value. `$(VAR)` expands a variable that trainwarden sets, or an earlier one
                        of yours.
                    valueFrom:
                      x-kubernetes-preserve-unknown-fields: true
                      type: object
                      description: Where its value comes from, as on a pod.
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
              envFrom:
                description: As on a pod.
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  type: object
                maxItems: 32
                type: array
              workingDir:
                maxLength: 1024
                type: string
                description: As on a pod.
              code:
                properties:
                  secretNames:
                    description: Secrets whose keys `part`, joined in this order, are a zip archive.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    maxItems: 20
                    minItems: 1
                    type: array
                  mountPath:
                    default: /code
                    description: Where it is unpacked for the trainer, and the default of `workingDir`.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must start with /
                      rule: self.startsWith('/')
                required:
                - secretNames
                type: object
                description: A folder of source files, as `kubectl trainwarden submit --code` sends it.
              resources:
                properties:
                  requests:
                    additionalProperties:
                      maxLength: 32
                      pattern: ^[+]?[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: What the scheduler reserves, such as `cpu` and `memory`.
                    maxProperties: 32
                    type: object
                  limits:
                    additionalProperties:
                      maxLength: 32
                      pattern: ^[+]?[0-9.]+([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: The most that the trainer may use.
                    maxProperties: 32
                    type: object
                type: object
                description: CPU, memory and the like for each worker. GPUs come from `gpusPerWorker`.
              imagePullSecrets:
                description: As on a pod.
                items:
                  properties:
                    name:
                      description: A Secret in the job's namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              serviceAccountName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: As on a pod.
              workers:
                default: 1
                description: The number of pods.
                maximum: 1024
                minimum: 1
                type: integer
              gpusPerWorker:
                default: 1
                description: GPUs for each pod. Ignored on CPU.
                maximum: 256
                minimum: 1
                type: integer
              accelerators:
                description: Where the job can run, in order of preference. It takes the first on which all workers
                  fit.
                items:
                  properties:
                    vendor:
                      description: '`ROCm` (or `AMD`), `CUDA` (or `NVIDIA`) or `CPU`, in any letter case.'
                      maxLength: 16
                      type: string
                      x-kubernetes-validations:
                      - message: must be ROCm (or AMD), CUDA (or NVIDIA) or CPU
                        rule: self.lowerAscii() in ['rocm', 'amd', 'cuda', 'nvidia', 'cpu']
                    image:
                      maxLength: 512
                      pattern: ^\S+$
                      type: string
                      description: The image for this accelerator, instead of `spec.image`.
                    models:
                      description: Acceptable GPU models in order of preference, such as `H100` or `MI300X`. Any,
                        if empty.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 16
                      type: array
                    minMemory:
                      maxLength: 24
                      type: string
                      x-kubernetes-validations:
                      - message: must be a size with a Kubernetes unit, such as 80Gi or 500G (not GB)
                        rule: self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])$')
                      description: The minimum memory of each GPU. `80Gi` also accepts an 80 GB card that reports
                        a little less.
                    nodeSelector:
                      additionalProperties:
                        maxLength: 63
                        type: string
                      description: Labels that the nodes must have.
                      maxProperties: 64
                      type: object
                    env:
                      description: Variables for this accelerator. They override `spec.env`.
                      items:
                        properties:
                          name:
                            description: The variable's name.
                            maxLength: 256
                            minLength: 1
                            type: string
                          value:
                            maxLength: 131072
                            type: string
                            description: Its value. `$(VAR)` expands a variable that trainwarden sets, or an earlier
                              one of yours.
                          valueFrom:
                            x-kubernetes-preserve-unknown-fields: true
                            type: object
                            description: Where its value comes from, as on a pod.
                        required:
                        - name
                        type: object
                      maxItems: 256
                      type: array
                    resourceName:
                      maxLength: 253
                      pattern: ^[a-z0-9.-]+/[A-Za-z0-9._-]+$
                      type: string
                      description: The resource to request instead of a whole GPU, such as `nvidia.com/mig-1g.10gb`.
                    runtimeClassName:
                      maxLength: 253
                      type: string
                      description: The RuntimeClass, instead of the operator's default for the vendor. Empty means
                        none.
                  required:
                  - vendor
                  type: object
                  x-kubernetes-validations:
                  - message: models, minMemory and resourceName describe a GPU, so they do not go with vendor CPU
                    rule: self.vendor.lowerAscii() != 'cpu' || !(has(self.models) || has(self.minMemory) || has(self.resourceName))
                maxItems: 8
                minItems: 1
                type: array
              priorityClassName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: A PriorityClass. Jobs queue by its value, and preempt lower ones unless its policy
                  is `Never`.
              vendorPolicy:
                default: Sticky
                description: '`Sticky` keeps the vendor once the job has trained on it. `Portable` lets new pods
                  change vendor.'
                enum:
                - Sticky
                - Portable
                type: string
              framework:
                default: PyTorch
                description: The framework for which to set distributed training variables, such as `MASTER_ADDR`.
                enum:
                - PyTorch
                - TensorFlow
                - JAX
                - None
                type: string
              data:
                description: Volumes to mount.
                items:
                  properties:
                    claimName:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: An existing PersistentVolumeClaim.
                    nfs:
                      properties:
                        server:
                          description: The server's name or address.
                          maxLength: 253
                          minLength: 1
                          type: string
                        path:
                          description: The exported path.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must start with /
                            rule: self.startsWith('/')
                      required:
                      - server
                      - path
                      type: object
                      description: An NFS export.
                    fromJob:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                      description: The checkpoint volume of that TrainingJob. Add it to `dependsOn` to wait until
                        it succeeds.
                    mountPath:
                      description: Where it is mounted in the trainer.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must start with /
                        rule: self.startsWith('/')
                    subPath:
                      maxLength: 1024
                      type: string
                      description: A folder within the volume to mount instead of its root.
                    readOnly:
                      default: true
                      description: Whether it is mounted read-only.
                      type: boolean
                  required:
                  - mountPath
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of claimName, nfs, fromJob
                    rule: '[has(self.claimName), has(self.nfs), has(self.fromJob)].filter(given, given).size() ==
                      1'
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - mountPath
                x-kubernetes-list-type: map
              checkpoints:
                properties:
                  size:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a size with a Kubernetes unit, such as 80Gi or 500G (not GB)
                      rule: self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])$')
                    description: Create a PersistentVolumeClaim of this size. It is not deleted with the job.
                  claimName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: Use this existing PersistentVolumeClaim.
                  storageClassName:
                    maxLength: 253
                    type: string
                    description: The StorageClass of a created claim. If unset, the cluster's default.
                  accessMode:
                    enum:
                    - ReadWriteOnce
                    - ReadWriteMany
                    - ReadWriteOncePod
                    type: string
                    description: The access mode of a created claim. If unset, `ReadWriteOnce` for one worker, else
                      `ReadWriteMany`.
                  mountPath:
                    default: /checkpoints
                    description: Where it is mounted in the trainer; also in `$TRAINWARDEN_CHECKPOINT_DIR`.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: must start with /
                      rule: self.startsWith('/')
                  subPath:
                    maxLength: 1024
                    type: string
                    description: A folder within the volume to mount instead of its root, as for jobs that share
                      a claim.
                  save:
                    default: Auto
                    description: '`Auto` makes Hugging Face Trainer, Lightning and Keras save before a stop, and
                      resume after it.'
                    enum:
                    - Auto
                    - Never
                    type: string
                  every:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                    description: 'With `save: Auto`, also save whenever this long has passed without a checkpoint.'
                  saveTimeout:
                    default: 5m
                    description: How long a stop waits for a save. The pods' grace period is 30 s longer.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                type: object
                x-kubernetes-validations:
                - message: set exactly one of size, claimName
                  rule: '[has(self.size), has(self.claimName)].filter(given, given).size() == 1'
                description: A writable volume that all attempts share.
              dependsOn:
                description: TrainingJobs in this namespace that must succeed before this one starts.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
                maxItems: 32
                type: array
              stall:
                properties:
                  action:
                    default: Restart
                    description: What to do with a stalled job. `Alert` reports it and leaves it running.
                    enum:
                    - Restart
                    - Alert
                    - Fail
                    type: string
                  timeout:
                    default: 1h
                    description: A job that has taken steps is stalled after this long without progress.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                  frozenTimeout:
                    default: 3m
                    description: A job is stalled after this long if every rank is stopped, or blocked on something
                      within the job.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                  startupTimeout:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                    description: The time limit for init containers, and for reaching the first step. If unset,
                      the first attempt has none, and later ones get three times what an earlier one needed, but
                      at least an hour.
                  logPattern:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: 'An RE2 expression; a matching log line counts as progress. Optional groups: `step`,
                      `total`, `loss`.'
                    x-kubernetes-validations:
                    - message: must be an RE2 expression
                      rule: '''''.matches(self) == ''''.matches(self)'
                type: object
                default: {}
                description: When the job counts as stalled, and what happens then.
              restarts:
                properties:
                  limit:
                    default: 3
                    description: How many restarts after a stall, crash or out-of-memory error are allowed before
                      the job fails.
                    maximum: 10000
                    minimum: 0
                    type: integer
                  strategy:
                    default: InPlace
                    description: '`InPlace` restarts the processes and keeps pods, GPUs and quota; `Recreate` makes
                      new pods.'
                    enum:
                    - InPlace
                    - Recreate
                    type: string
                  fatalExitCodes:
                    description: Exit codes that fail the job at once.
                    items:
                      maximum: 255
                      minimum: 1
                      type: integer
                    maxItems: 255
                    type: array
                  resumeArgs:
                    description: Appended to the command once an earlier attempt of this run has written to the
                      checkpoint volume.
                    items:
                      maxLength: 131072
                      type: string
                    maxItems: 1024
                    type: array
                type: object
                default: {}
                description: How, and how often, the job is restarted.
              suspend:
                default: false
                description: Delete the pods until this is false again. It does not count toward `restarts.limit`.
                type: boolean
              runID:
                maxLength: 253
                minLength: 1
                type: string
                description: A new value runs the job again, on the same checkpoints.
              scheduleTimeout:
                default: 10m
                description: If only some workers are scheduled after this long, the job releases their GPUs and
                  tries later.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                  rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
              maxRunTime:
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                  rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                description: Fail once all attempts together have run this long. Waiting does not count.
              deletePodsAfter:
                default: 24h
                description: How long the pods of a finished job, with their whole logs, are kept. The TrainingJob
                  itself stays.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                  rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
              collector:
                properties:
                  enabled:
                    default: true
                    description: Whether pods get the launcher and the collector sidecar.
                    type: boolean
                  hook:
                    default: true
                    description: Whether Python programs get the hook that counts steps and gives stacks.
                    type: boolean
                type: object
                default: {}
                description: What trainwarden adds to the pods.
              template:
                properties:
                  metadata:
                    properties:
                      labels:
                        additionalProperties:
                          maxLength: 63
                          type: string
                        description: Labels for the pods.
                        maxProperties: 64
                        type: object
                      annotations:
                        additionalProperties:
                          maxLength: 262144
                          type: string
                        description: Annotations for the pods.
                        maxProperties: 64
                        type: object
                    type: object
                    default: {}
                    description: Labels and annotations.
                  spec:
                    x-kubernetes-preserve-unknown-fields: true
                    description: Any part of a pod spec, such as `nodeSelector` or `volumes`. The main container
                      is named `trainer`.
                    type: object
                  nodeSelector:
                    description: 'Not allowed here: move it to spec.template.spec.nodeSelector, or to spec.accelerators[].nodeSelector
                      for one accelerator.'
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - rule: 'false'
                      message: 'not allowed here: move it to spec.template.spec.nodeSelector, or to spec.accelerators[].nodeSelector
                        for one accelerator'
                  tolerations:
                    description: 'Not allowed here: move it to spec.template.spec.tolerations.'
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - rule: 'false'
                      message: 'not allowed here: move it to spec.template.spec.tolerations'
                  affinity:
                    description: 'Not allowed here: move it to spec.template.spec.affinity.'
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - rule: 'false'
                      message: 'not allowed here: move it to spec.template.spec.affinity'
                  volumes:
                    description: 'Not allowed here: move it to spec.template.spec.volumes, or use spec.data or spec.checkpoints
                      for a claim.'
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - rule: 'false'
                      message: 'not allowed here: move it to spec.template.spec.volumes, or use spec.data or spec.checkpoints
                        for a claim'
                  containers:
                    description: 'Not allowed here: move it to spec.template.spec.containers, or use spec.image
                      and spec.command.'
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - rule: 'false'
                      message: 'not allowed here: move it to spec.template.spec.containers, or use spec.image and
                        spec.command'
                  initContainers:
                    description: 'Not allowed here: move it to spec.template.spec.initContainers.'
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - rule: 'false'
                      message: 'not allowed here: move it to spec.template.spec.initContainers'
                type: object
                description: 'A pod template that is merged over the generated one: for tolerations, volumes and
                  the like.'
              nodeSelector:
                description: 'Not allowed here: move it to spec.template.spec.nodeSelector, or to spec.accelerators[].nodeSelector
                  for one accelerator.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.nodeSelector, or to spec.accelerators[].nodeSelector
                    for one accelerator'
              tolerations:
                description: 'Not allowed here: move it to spec.template.spec.tolerations.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.tolerations'
              affinity:
                description: 'Not allowed here: move it to spec.template.spec.affinity.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.affinity'
              volumes:
                description: 'Not allowed here: move it to spec.template.spec.volumes, or use spec.data or spec.checkpoints
                  for a claim.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.volumes, or use spec.data or spec.checkpoints
                    for a claim'
              containers:
                description: 'Not allowed here: move it to spec.template.spec.containers, or use spec.image and
                  spec.command.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.containers, or use spec.image and spec.command'
              initContainers:
                description: 'Not allowed here: move it to spec.template.spec.initContainers.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.initContainers'
              securityContext:
                description: 'Not allowed here: move it to spec.template.spec.securityContext, or to the container
                  named trainer in spec.template.spec.containers.'
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.securityContext, or to the container
                    named trainer in spec.template.spec.containers'
              runtimeClassName:
                description: 'Not allowed here: move it to spec.template.spec.runtimeClassName, or to spec.accelerators[].runtimeClassName.'
                type: string
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.runtimeClassName, or to spec.accelerators[].runtimeClassName'
              schedulerName:
                description: 'Not allowed here: move it to spec.template.spec.schedulerName.'
                type: string
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.schedulerName'
              topologySpreadConstraints:
                description: 'Not allowed here: move it to spec.template.spec.topologySpreadConstraints.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.topologySpreadConstraints'
              hostNetwork:
                description: 'Not allowed here: move it to spec.template.spec.hostNetwork.'
                type: boolean
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.hostNetwork'
              hostIPC:
                description: 'Not allowed here: move it to spec.template.spec.hostIPC.'
                type: boolean
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.hostIPC'
              terminationGracePeriodSeconds:
                description: 'Not allowed here: move it to spec.template.spec.terminationGracePeriodSeconds.'
                type: integer
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to spec.template.spec.terminationGracePeriodSeconds'
              volumeMounts:
                description: 'Not allowed here: move it to the container named trainer in spec.template.spec.containers,
                  or use spec.data for a claim.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to the container named trainer in spec.template.spec.containers,
                    or use spec.data for a claim'
              imagePullPolicy:
                description: 'Not allowed here: move it to the container named trainer in spec.template.spec.containers.'
                type: string
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to the container named trainer in spec.template.spec.containers'
              ports:
                description: 'Not allowed here: move it to the container named trainer in spec.template.spec.containers.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: move it to the container named trainer in spec.template.spec.containers'
              replicas:
                description: 'Not allowed here: use spec.workers.'
                type: integer
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: use spec.workers'
              parallelism:
                description: 'Not allowed here: use spec.workers.'
                type: integer
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: use spec.workers'
              backoffLimit:
                description: 'Not allowed here: use spec.restarts.limit.'
                type: integer
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: use spec.restarts.limit'
              restartPolicy:
                description: 'Not allowed here: use spec.restarts.'
                type: string
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: use spec.restarts'
              activeDeadlineSeconds:
                description: 'Not allowed here: use spec.maxRunTime.'
                type: integer
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: use spec.maxRunTime'
              ttlSecondsAfterFinished:
                description: 'Not allowed here: use spec.deletePodsAfter, which keeps the job.'
                type: integer
                x-kubernetes-validations:
                - rule: 'false'
                  message: 'not allowed here: use spec.deletePodsAfter, which keeps the job'
            required:
            - accelerators
            type: object
            x-kubernetes-validations:
            - message: set spec.image, or an image for each of spec.accelerators
              rule: has(self.image) || self.accelerators.all(choice, has(choice.image))
            - message: spec.checkpoints.mountPath is also the mountPath of an entry of spec.data
              rule: '!has(self.checkpoints) || !has(self.data) || self.data.all(volume, volume.mountPath != self.checkpoints.mountPath)'
          status:
            description: What has been observed and done.
            properties:
              phase:
                enum:
                - Pending
                - Starting
                - Running
                - Restarting
                - Suspended
                - Succeeded
                - Failed
                type: string
                description: A summary for display. The conditions carry the state.
              reason:
                type: string
                description: 'For display: the reason of the condition that explains the phase, or `WorldSizeMismatch`.'
              observedGeneration:
                description: The generation of the spec that this status reflects.
                type: integer
              conditions:
                description: '`Scheduled`, `Progressing`, `Complete` and `Failed`, which carry the state, and some
                  that inform.'
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, in one CamelCase word.
                      type: string
                    message:
                      description: The cause and the fix, in words.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that this was judged on.
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              attempt:
                description: The present or next attempt, from 1. It never goes down, even with a new `runID`.
                type: integer
              firstAttempt:
                description: The attempt with which this run began.
                type: integer
              restarts:
                description: Restarts charged to `restarts.limit`. An hour of steady progress clears it.
                type: integer
              queuePosition:
                type: integer
                description: 'Its place among the jobs that wait for the same nodes or quota. Above 10, rounded
                  up: 30, 100, 300.'
              preemption:
                properties:
                  time:
                    description: When it began.
                    format: date-time
                    type: string
                  message:
                    description: Whom it stopped. Jobs in other namespaces are not named.
                    type: string
                  victims:
                    description: The UIDs of those TrainingJobs.
                    items:
                      type: string
                    type: array
                required:
                - time
                - message
                - victims
                type: object
                description: The last time in this run that it preempted other jobs.
              accelerator:
                properties:
                  vendor:
                    enum:
                    - ROCm
                    - CUDA
                    - CPU
                    type: string
                    description: The vendor.
                  model:
                    type: string
                    description: The model, as the nodes' labels or the DRA driver state it.
                required:
                - vendor
                type: object
                description: What the job is placed on.
              checkpoints:
                properties:
                  claimName:
                    description: The PersistentVolumeClaim.
                    type: string
                  lastSaveTime:
                    format: date-time
                    type: string
                    description: When this run's newest whole checkpoint was written.
                  step:
                    type: integer
                    description: Its step.
                  path:
                    type: string
                    description: Its file or folder, as the trainer sees it.
                  saveSeconds:
                    type: number
                    description: How long the last save took.
                  keptPath:
                    type: string
                    description: Where a checkpoint is kept that an attempt which started over would have destroyed.
                required:
                - claimName
                type: object
                description: Its checkpoint volume.
              progress:
                properties:
                  step:
                    type: integer
                    description: The latest step, as the script or its framework counts. Failing both, the steps
                      of this attempt.
                  totalSteps:
                    type: integer
                    description: The number of steps to take, if the job has said.
                  loss:
                    type: number
                    description: The latest loss.
                  lastProgressTime:
                    format: date-time
                    type: string
                    description: When progress was last seen. Updated about once a minute.
                  estimatedCompletionTime:
                    format: date-time
                    type: string
                    description: When it will reach `totalSteps`, at this attempt's mean pace.
                  metrics:
                    additionalProperties:
                      type: number
                    type: object
                    description: The last 20 results that the script or its framework reported, once its pods have
                      ended.
                type: object
                description: How far it is.
              diagnosis:
                properties:
                  cause:
                    enum:
                    - None
                    - DataLoading
                    - Storage
                    - Network
                    - Straggler
                    - CPUStarved
                    - GPUThrottled
                    - GPUFault
                    - Deadlock
                    - ModelDiverged
                    - ModelPlateau
                    - Unknown
                    type: string
                    description: '`None` if nothing was found, and `Unknown` if there is not enough data.'
                  worker:
                    type: integer
                    description: The worker at fault, if there is one.
                  message:
                    description: The measurements at the time in `since`, and what to try.
                    type: string
                  since:
                    format: date-time
                    type: string
                    description: When this diagnosis was made.
                  pending:
                    properties:
                      cause:
                        enum:
                        - None
                        - DataLoading
                        - Storage
                        - Network
                        - Straggler
                        - CPUStarved
                        - GPUThrottled
                        - GPUFault
                        - Deadlock
                        - ModelDiverged
                        - ModelPlateau
                        - Unknown
                        type: string
                        description: The cause that the latest measurements show.
                      worker:
                        type: integer
                        description: The worker at fault, if there is one.
                      since:
                        description: When the measurements first showed it.
                        format: date-time
                        type: string
                    required:
                    - cause
                    - since
                    type: object
                    description: A different diagnosis, which replaces this one if it lasts.
                required:
                - cause
                type: object
                description: Why it is slow, stuck or not learning. It informs, and restarts nothing.
              goodput:
                properties:
                  queuedSeconds:
                    description: Waiting for GPUs, volumes or other jobs, or suspended.
                    type: integer
                  startingSeconds:
                    description: From having nodes to the first step.
                    type: integer
                  trainingSeconds:
                    description: Useful work.
                    type: integer
                  stalledSeconds:
                    description: From the last progress before a stall to its end.
                    type: integer
                  restartingSeconds:
                    description: From the end of an attempt to the first step of the next.
                    type: integer
                  redoneSeconds:
                    description: Training that was lost with its attempt, as no checkpoint of it was written, or
                      none was loaded.
                    type: integer
                  percent:
                    type: integer
                    description: Training as a share of all but the queued time.
                  lostGPUHours:
                    description: The starting, stalled, restarting and redone time of all its GPUs.
                    type: number
                  updateTime:
                    description: The parts add up to the time from `submitTime` to this.
                    format: date-time
                    type: string
                required:
                - updateTime
                type: object
                description: Where this run's time has gone.
              history:
                description: The last 20 attempts that ended without success, oldest first.
                items:
                  properties:
                    attempt:
                      description: Its number.
                      type: integer
                    reason:
                      enum:
                      - Stalled
                      - Crashed
                      - OutOfMemory
                      - Disrupted
                      - Preempted
                      - NodeLost
                      - GPUFault
                      - Suspended
                      - SpecChanged
                      - Requested
                      - MaxRunTimeExceeded
                      type: string
                      description: The root cause of its end.
                    message:
                      description: What happened, with the evidence.
                      type: string
                    charged:
                      description: Whether it counted against `restarts.limit`.
                      type: boolean
                    worker:
                      type: integer
                      description: The worker at fault, or the suspect of a stall.
                    node:
                      type: string
                      description: That worker's node.
                    exitCode:
                      type: integer
                      description: The exit code of the rank that failed.
                    step:
                      type: integer
                      description: The last step seen.
                    firstStep:
                      type: integer
                      description: The first step that the script or its framework named.
                    startTime:
                      format: date-time
                      type: string
                      description: When all its workers ran.
                    firstStepTime:
                      format: date-time
                      type: string
                      description: When it took its first step.
                    checkpointTime:
                      format: date-time
                      type: string
                      description: When it last wrote to the checkpoint volume.
                    lastProgressTime:
                      format: date-time
                      type: string
                      description: When the stall began in which it ended.
                    endTime:
                      description: When it was ended.
                      format: date-time
                      type: string
                    trainedSeconds:
                      description: For how long it trained.
                      type: integer
                    redoneSeconds:
                      description: The part of that which was lost. It is corrected when a later attempt shows where
                        it resumed.
                      type: integer
                  required:
                  - attempt
                  - reason
                  - message
                  - endTime
                  type: object
                type: array
              runID:
                type: string
                description: The `runID` that this status is about.
              submitTime:
                format: date-time
                type: string
                description: When this run was asked for. Among jobs of one priority, the oldest goes first.
              startTime:
                format: date-time
                type: string
                description: When this run first had all workers running.
              completionTime:
                format: date-time
                type: string
                description: When it succeeded or failed.
              runSeconds:
                description: How long the ended attempts of this run have run.
                type: integer
              restartRequest:
                type: string
                description: The last value of the `trainwarden.dev/restart` annotation that was acted on.
              saveRequest:
                type: string
                description: The same for `trainwarden.dev/save`.
              placements:
                description: How many Jobs have been made for it.
                type: integer
              placement:
                properties:
                  jobName:
                    description: The Job that runs the workers.
                    type: string
                  target:
                    properties:
                      choice:
                        description: The index in `spec.accelerators`.
                        type: integer
                      nodeTerms:
                        description: The node affinity that keeps all workers on one model.
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                          type: object
                        type: array
                      avoidNodes:
                        description: Nodes that the pods avoid.
                        items:
                          type: string
                        type: array
                      oneNode:
                        description: Whether all workers must share a node, for the sake of a volume.
                        type: boolean
                      devices:
                        type: string
                        description: The GPUs that the pods claim through DRA, as `resource@product`. Unset under
                          a device plugin.
                    required:
                    - choice
                    type: object
                    description: The nodes that it may use.
                  shape:
                    description: A digest of the spec that it was made from.
                    type: string
                  workers:
                    description: Its number of pods.
                    type: integer
                  processes:
                    type: integer
                    description: The world size that was asked for, where one follows from the spec.
                  collector:
                    description: Whether its pods have the collector.
                    type: boolean
                  queue:
                    type: string
                    description: The Kueue queue that it was sent to.
                  gated:
                    description: Whether its pods are kept from the scheduler until pods of lower priority have
                      stopped.
                    type: boolean
                  refusedTime:
                    format: date-time
                    type: string
                    description: Since when the scheduler has found no node for one of its pods.
                  partialTime:
                    format: date-time
                    type: string
                    description: Since when some of its pods have had a node and others not.
                required:
                - jobName
                - target
                - shape
                - workers
                type: object
                description: The present Job.
              current:
                properties:
                  inPlace:
                    description: Whether it runs in the pods of the attempt before.
                    type: boolean
                  stopTime:
                    format: date-time
                    type: string
                    description: When the pods were last told to stop the attempt before.
                  initTime:
                    format: date-time
                    type: string
                    description: When one of the template's init containers was first seen running.
                  startTime:
                    format: date-time
                    type: string
                    description: When all workers ran.
                  firstStepTime:
                    format: date-time
                    type: string
                    description: When it took its first step.
                  firstStep:
                    type: integer
                    description: The first step that the script or its framework named.
                  paceOrigin:
                    properties:
                      step:
                        description: The step.
                        type: integer
                      time:
                        description: When it was taken.
                        format: date-time
                        type: string
                    required:
                    - step
                    - time
                    type: object
                    description: The step from which its pace is measured.
                  readsLog:
                    description: Whether its progress is read from log lines such as `step 10`, for lack of any
                      other signal.
                    type: boolean
                  wait:
                    properties:
                      since:
                        description: The last progress.
                        format: date-time
                        type: string
                      worker:
                        type: integer
                        description: The worker that the others wait for.
                      message:
                        description: Who waits for what, and where.
                        type: string
                      gist:
                        description: The suspect ranks and their kind of wait. The message is renewed when this
                          changes.
                        type: string
                    required:
                    - since
                    - message
                    type: object
                    description: What its ranks wait for, while it makes no progress.
                  succeededWorkers:
                    description: Workers that have finished their work.
                    items:
                      type: integer
                    type: array
                  successTime:
                    format: date-time
                    type: string
                    description: When the last of those did.
                  gpusRead:
                    description: Whether a GPUMonitor has read its GPUs, so that a missing reading is a gap in the
                      evidence.
                    type: boolean
                  vetoTime:
                    format: date-time
                    type: string
                    description: When GPU power or RDMA traffic last kept it from counting as frozen.
                  crashTime:
                    format: date-time
                    type: string
                    description: When a crash was seen whose cause is not yet clear.
                  dump:
                    description: The last stack dump asked of the pods.
                    type: integer
                  dumpTime:
                    format: date-time
                    type: string
                    description: When that was asked for, while the stall lasts.
                  stallTime:
                    format: date-time
                    type: string
                    description: Since when it has been stalled, once that has been reported and left to run.
                  stalledSeconds:
                    description: The length of the reported stalls that it has come back from.
                    type: integer
                  silenceTime:
                    format: date-time
                    type: string
                    description: Since when a collector has not answered.
                  checkpointTime:
                    format: date-time
                    type: string
                    description: When it last wrote to the checkpoint volume.
                  savesOnDemand:
                    description: Whether it is in a training loop that saves when asked.
                    type: boolean
                  save:
                    description: The last save asked of the pods.
                    type: integer
                  saveAnswered:
                    description: The last of those that has succeeded or failed.
                    type: integer
                  heededNotices:
                    description: The preemption or maintenance notices on its nodes for which it has been asked
                      to save.
                    items:
                      type: string
                    type: array
                  exitCodeIsTrusted:
                    description: Whether all its pods have a launcher, which never exits with 0 when it is stopped.
                    type: boolean
                type: object
                description: The present attempt.
              retry:
                properties:
                  time:
                    description: The earliest next try.
                    format: date-time
                    type: string
                  after:
                    description: 'Why it waits: `Failures`, or `Shortage` or `Refusal` after `scheduleTimeout`.'
                    type: string
                required:
                - time
                - after
                type: object
                description: Set while it backs off.
              learned:
                properties:
                  vendor:
                    enum:
                    - ROCm
                    - CUDA
                    - CPU
                    type: string
                    description: The vendor on which it has trained.
                  startupSeconds:
                    type: integer
                    description: The longest that it has needed for its first step.
                  initSeconds:
                    type: integer
                    description: The longest that its init containers have needed.
                  longestPauseSeconds:
                    description: The longest pause that it has come back from.
                    type: integer
                  frozenRuleOffSeconds:
                    type: integer
                    description: The frozen rule has fired, and stays off until an attempt has trained for longer
                      than this.
                  suspectNodes:
                    description: The node of each recent stall's suspect. One that is listed twice is avoided.
                    items:
                      type: string
                    type: array
                  queriedProgress:
                    description: Whether a GPUMonitor's `queries.progress` has reported on it.
                    type: boolean
                  fruitlessAttempts:
                    description: Attempts in a row that made no progress.
                    type: integer
                  earlyCrashes:
                    description: Attempts in a row that crashed while other workers had nodes but were still starting.
                    type: integer
                  firstStep:
                    type: integer
                    description: The first step that the script names when it starts from the beginning.
                  strayPods:
                    description: Whether pods of an earlier attempt may still run out of reach, so that the next
                      must fence them off.
                    type: boolean
                  refusedShape:
                    type: string
                    description: The digest of a spec that the scheduler has refused despite room. It picks no victims
                      until it runs.
                  moves:
                    description: Placements in a row that were given up before all workers had a node.
                    type: integer
                  scheduleTimeouts:
                    description: Placements in a row that ran into `scheduleTimeout`.
                    type: integer
                type: object
                description: What its attempts have shown.
            type: object
            default:
              observedGeneration: -1
{{- end }}

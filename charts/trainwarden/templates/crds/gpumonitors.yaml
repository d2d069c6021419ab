# Generated from the models in operator/trainwarden/api by `make generate`. Do not edit.
{{- if .Values.crds.enabled }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpumonitors.trainwarden.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: trainwarden.dev
  scope: Cluster
  names:
    kind: GPUMonitor
    plural: gpumonitors
    singular: gpumonitor
    shortNames:
    - gpumon
    categories:
    - trainwarden
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: GPUs
      type: integer
      jsonPath: .status.gpus.total
    - name: Allocated
      type: integer
      jsonPath: .status.gpus.allocated
    - name: Busy
      type: integer
      jsonPath: .status.gpus.busy
    - name: Idle
      type: integer
      jsonPath: .status.gpus.idle
    - name: Unknown
      type: integer
      jsonPath: .status.gpus.unknown
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Idle-GPU-Hours
      type: number
      jsonPath: .status.idleGPUHours
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Reads GPU use from Prometheus, frees GPUs that are held idle, and turns idle nodes off and
          on.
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
            description: Reads GPU use from Prometheus, frees GPUs that are held idle, and turns idle nodes off
              and on.
            properties:
              nodeSelector:
                additionalProperties:
                  maxLength: 63
                  type: string
                description: 'The labels of the nodes to watch. Default: every GPU node. Required with `pool`.'
                maxProperties: 64
                type: object
              prometheus:
                description: Where the exporters' series are.
                properties:
                  url:
                    description: What comes before `/api/v1/query`, such as http://prometheus.monitoring:9090.
                    maxLength: 2048
                    pattern: ^https?://[^\s/?#@]+([/?][^\s#]*)?$
                    type: string
                  token:
                    description: 'Sent as `Authorization: Bearer`.'
                    properties:
                      name:
                        description: The Secret's name. It must be in the operator's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: The key in the Secret's data.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    required:
                    - name
                    - key
                    type: object
                  basicAuth:
                    description: 'Sent as `Authorization: Basic`.'
                    properties:
                      username:
                        description: Where the user name is.
                        properties:
                          name:
                            description: The Secret's name. It must be in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The key in the Secret's data.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        - key
                        type: object
                      password:
                        description: Where the password is.
                        properties:
                          name:
                            description: The Secret's name. It must be in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The key in the Secret's data.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        - key
                        type: object
                    required:
                    - username
                    - password
                    type: object
                  identity:
                    enum:
                    - Google
                    - Azure
                    type: string
                    description: Log in to that cloud's managed Prometheus with the operator's workload identity.
                  ca:
                    description: PEM certificates to trust instead of the system's.
                    properties:
                      name:
                        description: The Secret's name. It must be in the operator's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: The key in the Secret's data.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                    required:
                    - name
                    - key
                    type: object
                  headers:
                    additionalProperties:
                      maxLength: 1024
                      pattern: ^[!-~]([ -~]*[!-~])?$
                      type: string
                    description: Sent with each query, such as a tenant's `X-Scope-OrgID`. Not for secrets.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: keys must be HTTP header names
                      rule: self.all(name, name.matches('^[-a-zA-Z0-9_]+$'))
                    - message: 'credentials belong in a Secret: use token or basicAuth'
                      rule: self.all(name, name.lowerAscii() != 'authorization')
                  matchers:
                    additionalProperties:
                      maxLength: 256
                      type: string
                    description: 'Labels that the exporters'' series must have, such as `cluster: prod` where a
                      server holds several clusters. They are not added to `queries`.'
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: keys must be Prometheus label names
                      rule: self.all(name, name.matches('^[a-zA-Z_][a-zA-Z0-9_]*$'))
                  staleAfter:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                    description: 'A GPU whose newest sample is older than this is Unknown, and a longer gap between
                      samples starts its idle time afresh. It must exceed the scrape interval. Default: 2m, or the
                      idle window if shorter.'
                  timeout:
                    default: 20s
                    description: How long one query may take.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                required:
                - url
                type: object
                x-kubernetes-validations:
                - message: set only one of token, basicAuth and identity
                  rule: '[has(self.token), has(self.basicAuth), has(self.identity)].filter(set, set).size() <= 1'
                - message: identity needs an https url
                  rule: '!has(self.identity) || self.url.startsWith(''https://'')'
                - message: url must have no query string; use headers or matchers
                  rule: '!self.url.contains(''?'')'
              interval:
                default: 30s
                description: How often to read them.
                maxLength: 24
                type: string
                x-kubernetes-validations:
                - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                  rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
              idle:
                description: When a GPU counts as idle.
                properties:
                  belowPercent:
                    default: 5
                    description: Every sample of every activity signal must be below this.
                    maximum: 100
                    minimum: 1
                    type: integer
                  for:
                    default: 10m
                    description: How long that must last, without a gap.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                  memoryBelow:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a size with a Kubernetes unit, such as 80Gi or 500G (not GB)
                      rule: self.matches('^[0-9]+([.][0-9]+)?([KMGTP]i|[kMGTP])$')
                    description: 'A pool keeps a node on while one of its GPUs has this much memory in use. Default:
                      what the driver itself uses, and 128Mi.'
                type: object
                default: {}
              queries:
                description: PromQL of your own. Known exporters need none.
                properties:
                  utilization:
                    maxLength: 2048
                    minLength: 1
                    type: string
                    description: 'A series for each GPU, from 0 to 100. A plain selector is best: only then can
                      old samples be told from new ones. Activity that a known exporter reports still counts.'
                  nodeLabel:
                    maxLength: 128
                    pattern: ^[a-zA-Z_][a-zA-Z0-9_]*$
                    type: string
                    description: The label that names a series' node, if it is none of the usual ones.
                  progress:
                    maxLength: 2048
                    minLength: 1
                    type: string
                    description: Series labelled `namespace`, and `trainingjob` or `pod`. A changing value is progress
                      of that job.
                type: object
                default: {}
              reclaim:
                description: Warn about, or free, GPUs that other workloads hold idle. Off if absent.
                properties:
                  after:
                    default: 2h
                    description: How long all of a pod's GPUs must have been idle.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                  warnBefore:
                    default: 15m
                    description: How long before that the pod gets a warning Event. If it is not less than `after`,
                      half of that.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                  action:
                    default: Alert
                    description: Alert only warns. Release evicts a bare pod, scales a Deployment or StatefulSet
                      to zero, and stops a Kubeflow Notebook.
                    enum:
                    - Alert
                    - Release
                    type: string
                  namespaceSelector:
                    description: 'The namespaces that this applies to. Default: all.'
                    properties:
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          type: string
                        description: Labels that must be there.
                        maxProperties: 64
                        type: object
                      matchExpressions:
                        description: Conditions that must all hold.
                        items:
                          description: A condition on one label.
                          properties:
                            key:
                              description: The label's name.
                              maxLength: 317
                              type: string
                            operator:
                              description: How it is compared.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: For In and NotIn.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 256
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size()
                              > 0)
                        maxItems: 32
                        type: array
                    type: object
                    default: {}
                type: object
              pool:
                description: Turn idle nodes off, and on again on demand. If absent, nodes are only observed.
                properties:
                  webhook:
                    description: Power machines off and on through an HTTP endpoint of yours. Their Nodes stay.
                    properties:
                      url:
                        description: Gets a POST of JSON with `action` (PowerOff or PowerOn), `node`, `providerID`,
                          `monitor` and `requestID`. Any 2xx means accepted. A retry repeats the `requestID`.
                        maxLength: 2048
                        pattern: ^https?://[^\s/?#@]+([/?][^\s#]*)?$
                        type: string
                      token:
                        description: 'Sent as `Authorization: Bearer`.'
                        properties:
                          name:
                            description: The Secret's name. It must be in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The key in the Secret's data.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        - key
                        type: object
                      signingKey:
                        description: Signs each request with HMAC-SHA256, in the Standard Webhooks format.
                        properties:
                          name:
                            description: The Secret's name. It must be in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The key in the Secret's data.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        - key
                        type: object
                      ca:
                        description: PEM certificates to trust instead of the system's.
                        properties:
                          name:
                            description: The Secret's name. It must be in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The key in the Secret's data.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        - key
                        type: object
                    required:
                    - url
                    type: object
                  redfish:
                    description: Power bare-metal machines off and on through their BMCs. Their Nodes stay.
                    properties:
                      machines:
                        description: The pool's machines. A node that is not listed is never turned off.
                        items:
                          description: A node and its baseboard management controller (BMC).
                          properties:
                            node:
                              description: The Node's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            url:
                              description: Its Redfish system, such as https://10.0.0.7/redfish/v1/Systems/1. The
                                BMC's address alone is enough where it manages one system.
                              maxLength: 2048
                              pattern: ^https?://[^\s/?#@]+([/?][^\s#]*)?$
                              type: string
                            secretName:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                              description: Overrides the pool's `secretName` for this machine.
                            uuid:
                              maxLength: 64
                              type: string
                              description: The system's `UUID`, as its BMC reports it. Needed only where that is
                                not the Node's `systemUUID`.
                            serialNumber:
                              maxLength: 128
                              type: string
                              description: The system's `SerialNumber`, as its BMC reports it. Needed only where
                                the BMC has no UUID.
                          required:
                          - node
                          - url
                          type: object
                        maxItems: 1024
                        minItems: 1
                        type: array
                        x-kubernetes-list-map-keys:
                        - node
                        x-kubernetes-list-type: map
                      secretName:
                        description: A Secret in the operator's namespace with the BMCs' `username` and `password`.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      ca:
                        description: PEM certificates to trust instead of the system's.
                        properties:
                          name:
                            description: The Secret's name. It must be in the operator's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The key in the Secret's data.
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        - key
                        type: object
                      insecureSkipVerify:
                        default: false
                        description: Accept any certificate. Whoever can intercept traffic to a BMC then gets its
                          password.
                        type: boolean
                      powerOff:
                        default: GracefulShutdown
                        description: How to turn a drained machine off. A BMC without GracefulShutdown gets one
                          PushPowerButton instead. ForceOff cuts the power without telling the operating system.
                        enum:
                        - GracefulShutdown
                        - ForceOff
                        type: string
                    required:
                    - machines
                    - secretName
                    type: object
                    x-kubernetes-validations:
                    - message: set ca or insecureSkipVerify, not both
                      rule: '!(has(self.ca) && self.insecureSkipVerify)'
                  gke:
                    description: Delete and create the VMs of a GKE Standard node pool.
                    properties:
                      project:
                        description: The project's ID.
                        maxLength: 128
                        pattern: ^[a-z0-9][-a-z0-9.:]*$
                        type: string
                      location:
                        description: The cluster's zone or region.
                        maxLength: 128
                        pattern: ^[a-z0-9][-a-z0-9.:]*$
                        type: string
                      cluster:
                        description: The cluster's name.
                        maxLength: 128
                        pattern: ^[a-z0-9][-a-z0-9.:]*$
                        type: string
                      nodePool:
                        description: The node pool's name.
                        maxLength: 128
                        pattern: ^[a-z0-9][-a-z0-9.:]*$
                        type: string
                    required:
                    - project
                    - location
                    - cluster
                    - nodePool
                    type: object
                  aks:
                    description: Delete and create the VMs of an AKS agent pool.
                    properties:
                      subscription:
                        description: The subscription's ID.
                        maxLength: 90
                        pattern: ^[^\s/\\?#%]*[^\s/\\?#%.]$
                        type: string
                      resourceGroup:
                        description: The cluster's own resource group, not the `MC_` group of its nodes.
                        maxLength: 90
                        pattern: ^[^\s/\\?#%]*[^\s/\\?#%.]$
                        type: string
                      cluster:
                        description: The cluster's name.
                        maxLength: 90
                        pattern: ^[^\s/\\?#%]*[^\s/\\?#%.]$
                        type: string
                      agentPool:
                        description: The agent pool's name.
                        maxLength: 90
                        pattern: ^[^\s/\\?#%]*[^\s/\\?#%.]$
                        type: string
                    required:
                    - subscription
                    - resourceGroup
                    - cluster
                    - agentPool
                    type: object
                  autoscaler:
                    description: Write `{}` to leave nodes to Cluster Autoscaler or Karpenter, and only free their
                      GPUs.
                    type: object
                  minNodes:
                    default: 0
                    description: Keep at least this many nodes on.
                    maximum: 100000
                    minimum: 0
                    type: integer
                  maxNodes:
                    maximum: 100000
                    minimum: 0
                    type: integer
                    description: 'Never turn on or add a node beyond this many. Default: no limit.'
                  idleFor:
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                    description: 'How long a node must have been idle before it is turned off. Default: `idle.for`.'
                  drainTimeout:
                    default: 2m
                    description: How long to retry evictions, as when a disruption budget refuses them, before uncordoning
                      the node.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration above zero with a unit, such as 90s, 10m, 1h30m or 2d
                      rule: self.matches('^(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*$')
                  nodeTemplate:
                    description: Lets a pool grow from zero before any of its nodes has been seen.
                    properties:
                      vendor:
                        description: ROCm or CUDA.
                        maxLength: 16
                        type: string
                        x-kubernetes-validations:
                        - message: must be a GPU vendor
                          rule: self.lowerAscii() != 'cpu'
                      model:
                        maxLength: 63
                        pattern: ^[a-zA-Z0-9]([-\w.]*[a-zA-Z0-9])?$
                        type: string
                        description: The GPU model, such as V100.
                      gpus:
                        description: GPUs on each node.
                        maximum: 1024
                        minimum: 1
                        type: integer
                      labels:
                        additionalProperties:
                          maxLength: 63
                          type: string
                        description: Further labels of a new node that pods select by.
                        maxProperties: 64
                        type: object
                    required:
                    - vendor
                    - gpus
                    type: object
                  ignoreHostPaths:
                    description: 'Folders of the nodes whose data keeps no node on once its pod has ended: caches,
                      and mounts of a network file system.'
                    items:
                      maxLength: 1024
                      pattern: ^/
                      type: string
                    maxItems: 64
                    type: array
                  remoteStorageDrivers:
                    description: CSI drivers that keep no data on the pool's nodes, besides the well-known ones.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 64
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set exactly one of webhook, redfish, gke, aks, autoscaler
                  rule: '[has(self.webhook), has(self.redfish), has(self.gke), has(self.aks), has(self.autoscaler)].exists_one(given,
                    given)'
                - message: minNodes must not exceed maxNodes
                  rule: '!has(self.maxNodes) || self.minNodes <= self.maxNodes'
              dryRun:
                default: false
                description: Report what would be done to nodes and workloads, and do none of it.
                type: boolean
            required:
            - prometheus
            type: object
            x-kubernetes-validations:
            - message: nodeSelector is required with pool, to say which nodes may be turned off
              rule: '!has(self.pool) || (has(self.nodeSelector) && self.nodeSelector.size() > 0)'
          status:
            description: What the monitor has seen and done.
            properties:
              observedGeneration:
                description: The generation of the spec that this describes.
                type: integer
              conditions:
                description: Ready and MetricsAvailable.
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
              exporters:
                description: The exporters that were recognised.
                items:
                  maxLength: 63
                  type: string
                maxItems: 16
                type: array
              missingMetrics:
                description: Metrics that those exporters can give, and that Prometheus lacks. `doctor` says what
                  each is for.
                items:
                  maxLength: 63
                  type: string
                maxItems: 32
                type: array
              gpus:
                description: The GPUs of the nodes that are on.
                properties:
                  total:
                    description: All of them.
                    type: integer
                  allocated:
                    description: Those that pods hold.
                    type: integer
                  busy:
                    description: Those that were used within the idle window.
                    type: integer
                  idle:
                    description: Those that were not, whether or not a pod holds them.
                    type: integer
                  unknown:
                    description: Those without enough readings to tell.
                    type: integer
                type: object
              idleGPUHours:
                description: Hours that GPUs were on and Idle, in all. Updated along with other changes, or else
                  hourly.
                type: number
              nodes:
                description: 'Up to 50 nodes: first those that are changing, then Unknown, Idle, Off and Busy ones.'
                items:
                  description: One node.
                  properties:
                    name:
                      description: Its name.
                      maxLength: 253
                      type: string
                    state:
                      description: Busy, Idle, Unknown, Draining, Off or Starting.
                      maxLength: 32
                      type: string
                    since:
                      description: When it entered that state.
                      format: date-time
                      type: string
                    reason:
                      description: Why it is in that state, and what keeps an idle node on.
                      maxLength: 400
                      type: string
                  required:
                  - name
                  - state
                  - since
                  type: object
                maxItems: 50
                type: array
              faults:
                description: The nodes that TrainingJobs avoid, and why.
                items:
                  description: A hardware fault. TrainingJobs avoid its node while it is listed.
                  properties:
                    node:
                      description: The node's name.
                      maxLength: 253
                      type: string
                    gpu:
                      description: The GPU, as its exporter identifies it.
                      maxLength: 128
                      type: string
                    metric:
                      description: The metric that showed it.
                      maxLength: 128
                      type: string
                    message:
                      description: What happened.
                      maxLength: 400
                      type: string
                    time:
                      description: When it was first seen.
                      format: date-time
                      type: string
                  required:
                  - node
                  - gpu
                  - metric
                  - message
                  - time
                  type: object
                maxItems: 32
                type: array
              actions:
                description: The last 20 actions, oldest first.
                items:
                  description: Something that was done, or in a dry run would have been.
                  properties:
                    time:
                      description: When.
                      format: date-time
                      type: string
                    action:
                      description: 'What, in one CamelCase word: the reason of its Event.'
                      maxLength: 63
                      type: string
                    message:
                      description: What and why, and how to undo it.
                      maxLength: 400
                      type: string
                  required:
                  - time
                  - action
                  - message
                  type: object
                maxItems: 20
                type: array
              growth:
                description: A request for more machines that the cloud has not completed yet.
                properties:
                  requestID:
                    description: Repeated with every attempt.
                    maxLength: 64
                    type: string
                  size:
                    description: The size that the pool is to have.
                    type: integer
                  handle:
                    description: The cloud's operation.
                    maxLength: 512
                    type: string
                  since:
                    description: When it was requested.
                    format: date-time
                    type: string
                required:
                - requestID
                - size
                - since
                type: object
              nodeShape:
                description: What the pool's nodes were last seen to offer.
                properties:
                  labels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    description: The labels that they share.
                    maxProperties: 100
                    type: object
                  taints:
                    description: Their taints, as key=value:effect.
                    items:
                      maxLength: 400
                      type: string
                    maxItems: 100
                    type: array
                  allocatable:
                    additionalProperties:
                      type: number
                    description: Their resources. GPUs that a DRA driver offers are named `resource@product`.
                    maxProperties: 100
                    type: object
                  gpuMemory:
                    additionalProperties:
                      type: number
                    description: The bytes of one such GPU.
                    maxProperties: 100
                    type: object
                type: object
            type: object
            default:
              observedGeneration: -1
{{- end }}

kind: Node
apiVersion: v1
metadata:
  name: rocm-1
  uid: 99463993-4f3e-42c4-a521-f8c31be76c48
  resourceVersion: '435'
  creationTimestamp: '2026-12-25T11:45:12Z'
  labels:
    amd.com/gpu.product-name: AMD_Instinct_MI300X_OAM
    amd.com/gpu.vram: 192G
    example.com/pool: gpus
    feature.node.kubernetes.io/amd-gpu: 'true'
    kubernetes.io/hostname: rocm-1
    kubernetes.io/os: linux
  annotations:
    node.alpha.kubernetes.io/ttl: '0'
    trainwarden.dev/power: '{"monitor":"gpus","stage":"Off","since":"2026-12-25T11:45:26Z","requestID":"060b324c-29ad-41b3-9edd-1317cef3ee19","answered":true,"wentDown":true,"gpus":{"amd.com/gpu":2.0},"note":"Cordoned
      by GPUMonitor gpus. To bring it back by hand, power it on if it is off and run: kubectl uncordon rocm-1 &&
      kubectl annotate node rocm-1 trainwarden.dev/power-"}'
spec:
  unschedulable: true
status:
  capacity:
    amd.com/gpu: '2'
    cpu: '64'
    ephemeral-storage: 1Ti
    memory: 512Gi
    pods: '110'
  allocatable:
    amd.com/gpu: '2'
    cpu: '64'
    ephemeral-storage: 1Ti
    memory: 512Gi
    pods: '110'
  conditions:
  - type: Ready
    status: 'False'
    lastHeartbeatTime: null
    lastTransitionTime: '2026-12-25T11:45:26Z'
  daemonEndpoints:
    kubeletEndpoint:
      Port: 0
  nodeInfo:
    machineID: ''
    systemUUID: ''
    bootID: ''
    kernelVersion: ''
    osImage: ''
    containerRuntimeVersion: ''
    kubeletVersion: ''
    kubeProxyVersion: ''
    operatingSystem: ''
    architecture: ''

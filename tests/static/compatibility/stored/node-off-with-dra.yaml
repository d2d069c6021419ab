kind: Node
apiVersion: v1
metadata:
  name: rocm-1
  annotations:
    trainwarden.dev/power: '{"monitor":"gpus","stage":"Off","since":"2026-12-25T11:45:26Z","requestID":"060b324c-29ad-41b3-9edd-1317cef3ee19","answered":true,"wentDown":true,"gpus":{"amd.com/gpu@AMD_Instinct_MI300X_OAM":2.0},"gpuMemory":{"amd.com/gpu@AMD_Instinct_MI300X_OAM":206141652992.0},"note":"Cordoned
      by GPUMonitor gpus. To bring it back by hand, power it on if it is off and run: kubectl uncordon rocm-1 &&
      kubectl annotate node rocm-1 trainwarden.dev/power-"}'
spec:
  unschedulable: true

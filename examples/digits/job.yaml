apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: digits
spec:
  command: [torchrun, /data/train.py, --hang-at-epoch=6]
  workers: 2
  accelerators:
    - vendor: CUDA
      image: pytorch/pytorch
    - vendor: ROCm
      image: rocm/pytorch
  data:
    - {claimName: digits, mountPath: /data}
  checkpoints: {size: 1Gi}
  stall:
    timeout: 20s  # the default is 1h

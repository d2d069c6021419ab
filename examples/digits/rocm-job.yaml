apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: digits-rocm
spec:
  command: [torchrun, /data/train.py, --epochs=3]
  accelerators:
    - vendor: ROCm
      image: rocm/pytorch
  data:
    - {claimName: digits, mountPath: /data}
  checkpoints: {size: 1Gi}

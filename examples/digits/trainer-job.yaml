apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: digits-trainer
spec:
  command: [python3, /data/with_trainer.py]
  accelerators:
    - vendor: CUDA
      image: huggingface/transformers-pytorch-gpu
  data:
    - {claimName: digits, mountPath: /data}
  checkpoints: {size: 1Gi}

apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: urgent
spec:
  priorityClassName: training-urgent
  image: python:3.13-slim
  gpusPerWorker: 1
  accelerators: [{vendor: CUDA}]
  command: [sleep, "30"]

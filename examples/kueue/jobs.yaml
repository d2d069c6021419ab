apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: first
  labels: {kueue.x-k8s.io/queue-name: research}
spec:
  image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
  command: [python, /code/train.py, --steps=20000]
  workers: 2
  accelerators: [{vendor: CUDA}]
  template:
    spec:
      volumes: [{name: code, configMap: {name: kueue-code}}]
      containers: [{name: trainer, volumeMounts: [{name: code, mountPath: /code}]}]
---
apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: second
  labels: {kueue.x-k8s.io/queue-name: research}
spec:
  image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
  command: [python, /code/train.py, --steps=20000]
  workers: 2
  accelerators: [{vendor: CUDA}]
  template:
    spec:
      volumes: [{name: code, configMap: {name: kueue-code}}]
      containers: [{name: trainer, volumeMounts: [{name: code, mountPath: /code}]}]

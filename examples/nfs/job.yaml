apiVersion: trainwarden.dev/v1alpha1
kind: TrainingJob
metadata:
  name: read-corpus
spec:
  image: python:3.13-slim
  command: [python, /code/read.py, /data]
  workers: 2
  framework: None
  accelerators: [{vendor: CPU}]
  data:
    - {claimName: corpus, mountPath: /data}
  template:
    spec:
      volumes: [{name: code, configMap: {name: nfs-code}}]
      containers: [{name: trainer, volumeMounts: [{name: code, mountPath: /code}]}]
